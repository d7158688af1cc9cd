"""The Hydra side of a sweep: its config, sweepers, launcher, task and callback."""
