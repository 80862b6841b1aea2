"""Tool calls, their `once=` names, and their requests for a decision."""
