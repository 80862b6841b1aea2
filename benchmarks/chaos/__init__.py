"""Runs under kills, freezes, restarts, cut streams and doubled decisions: `make chaos`."""
