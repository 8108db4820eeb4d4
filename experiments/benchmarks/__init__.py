"""Measurements of the filter: its speed beside other libraries, and its gradient estimators."""
