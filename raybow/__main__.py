"""`python -m raybow`."""

from raybow.cli import main

main()
