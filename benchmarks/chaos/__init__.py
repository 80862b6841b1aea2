"""Runs under kills, pauses, restarts, cut streams and doubled decisions: `make chaos`."""
