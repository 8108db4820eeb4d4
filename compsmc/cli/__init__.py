"""The `compsmc` command."""

from compsmc.cli.command import main

__all__ = ["main"]
