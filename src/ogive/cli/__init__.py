"""The `ogive` command. Slow imports are deferred until a subcommand runs, so that `--help` is fast."""

from ogive.cli.process import main

__all__ = ["main"]
