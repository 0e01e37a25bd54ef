"""The task kinds, and the one interface that they share."""
