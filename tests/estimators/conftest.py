from rpvbnn import RPVBNNClassifier

SMALL = {"projection.families": ["supervised"], "weighting.folds": 2, "averaging.refit_members": 2}
LINEAR = {"projection.families": ["linear", "lasso"], "averaging.refit_members": 4}


def small(kind=RPVBNNClassifier, **changes):
    defaults = {"hidden": 8, "max_epochs": 60, "settings": SMALL, "random_state": 0}
    return kind(**defaults | changes)


def linear(kind=RPVBNNClassifier, **changes):
    """Quick, and yet as accurate as the defaults on a linear rule."""
    return kind(**{"settings": LINEAR, "random_state": 0} | changes)
