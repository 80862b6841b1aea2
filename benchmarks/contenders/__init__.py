"""One worker process each. A peer runs in its own environment, pinned by the .txt beside it."""
