"""The dashboard: its files, and the HTTP bridge through which it calls the services."""

from loadplan_server.dashboard.serving import serve_http

__all__ = ["serve_http"]
