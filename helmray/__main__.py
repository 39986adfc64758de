"""Lets `python -m helmray` stand for the command."""

from helmray.cli import main

main()
