"""The law of a whole y, put together from the emissions of its columns."""
