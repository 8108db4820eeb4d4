"""Reproductions and benchmarks. `compsmc experiment NAME` is their interface."""
