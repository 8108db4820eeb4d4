"""From files to `Recordings`. docs/formats.md describes the layouts."""
