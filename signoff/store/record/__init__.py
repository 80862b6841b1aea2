"""Reading across runs, and removing their content."""
