"""`python -m warploom` is the `warploom` command."""

from .cli import main

main()
