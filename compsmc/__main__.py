"""Lets `python -m compsmc` stand for the `compsmc` command."""

from compsmc.cli import main

raise SystemExit(main())
