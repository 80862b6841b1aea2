"""A tool call's life, from its proposal to its one result. Start reading at `gate.py`."""
