"""The model: its configuration, its parts, one step, and the likelihood."""
