"""The same program as `rpvbnn train`. Try `python train.py --help`."""

import sys

from rpvbnn.sweep.main import main

if __name__ == "__main__":
    main(sys.argv[1:])
