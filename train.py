"""The same program as `rpvbnn train`. Try `python train.py --help`."""

from rpvbnn.cli import program

if __name__ == "__main__":
    program("train")
