"""Runs, their turns and their sessions."""
