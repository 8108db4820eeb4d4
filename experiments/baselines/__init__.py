"""The rivals of one-shot inference."""
