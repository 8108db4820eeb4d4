"""What a model and its paths say: the grammar, differences between conditions, and its size."""
