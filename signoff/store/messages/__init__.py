"""What a model reads: transcripts, their files, and messages that wait for a turn."""
