# For a study with and without: callbacks=none,early_stopping.
