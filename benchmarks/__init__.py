"""Measurements of speed and accuracy. Each module here is a command."""
