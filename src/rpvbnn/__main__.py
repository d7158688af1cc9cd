"""`python -m rpvbnn`, the same as `rpvbnn`."""

import sys

from rpvbnn.cli import main

if __name__ == "__main__":
    sys.exit(main())
