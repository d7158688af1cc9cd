"""Live tracking: jobs write their metrics to the folder, and the sweep relays them to loggers."""
