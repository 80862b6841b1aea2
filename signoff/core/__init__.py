"""The rules, as pure functions of values. Start reading at `clearance.py`."""
