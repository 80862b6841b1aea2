"""The tables, and how a statement reaches SQLite or PostgreSQL."""
