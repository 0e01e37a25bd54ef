"""Importing a load plan of Oracle Data Integrator (ODI)."""

from loadplan_machines.odi.converter import convert

__all__ = ["convert"]
