"""`python -m raybow`."""

from raybow.cli import main

if __name__ == "__main__":
    main()
