"""`python -m noctule`."""

from noctule.cli import run

run()
