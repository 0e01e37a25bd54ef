"""Users' databases: connecting by URL, cancelling, streaming reads and bulk writes."""

from loadplan_server.databases.columns import Column
from loadplan_server.databases.database import Cancelled, Database, DatabaseError, RowRejected
from loadplan_server.databases.urls import connect

__all__ = ["Cancelled", "Column", "Database", "DatabaseError", "RowRejected", "connect"]
