"""Measurements of signoff. docs/benchmarks.md gives the method."""
