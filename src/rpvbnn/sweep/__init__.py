"""Sweeps through Hydra. Nothing outside this package knows of Hydra or of W&B."""
