"""The scikit-learn estimators: one for each kind of outcome, on one pipeline."""
