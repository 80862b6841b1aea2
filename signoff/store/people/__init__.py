"""Who there is: people, their tokens and their access, and workers with their agents."""
