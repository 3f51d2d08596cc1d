"""`python -m ragcore`."""

from ragcore.cli.main import run

run()
