"""The thin Python client of loadplan."""
