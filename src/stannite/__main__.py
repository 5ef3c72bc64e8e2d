"""`python -m stannite` is the `stannite` command."""

from stannite.cli import main

main()
