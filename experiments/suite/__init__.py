"""`compsmc.fit` with its defaults, on every family of data at hand. See `families` for the list."""

from .running import Config, draw, run, table

__all__ = ["Config", "draw", "run", "table"]
