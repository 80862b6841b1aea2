"""A run's I/O: call the model, run a tool, judge a decision, record."""
