"""The parts of the accuracy benchmark and of the reproduction."""
