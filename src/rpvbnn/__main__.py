"""`python -m rpvbnn`, the same as `rpvbnn`."""

from rpvbnn.cli import program

if __name__ == "__main__":
    program()
