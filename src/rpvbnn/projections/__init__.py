"""Linear maps from the preprocessed features to a few dimensions."""
