"""The parts of `python -m benchmarks.speed`, and what they share."""
