"""The optimisation loop, checkpoints and stored files. Nothing here knows a model."""
