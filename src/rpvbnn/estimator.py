"""Where the first release kept the classifier."""

from rpvbnn.estimators.classifier import RPVBNNClassifier

__all__ = ["RPVBNNClassifier"]
