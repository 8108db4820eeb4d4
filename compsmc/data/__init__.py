"""Episodes, and generators of tasks."""
