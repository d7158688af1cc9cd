"""Scores on rows set aside, for this package's methods and for the usual classifiers."""
