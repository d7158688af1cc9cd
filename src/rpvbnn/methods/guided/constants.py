"""Every constant of the guided method, with its reason.

Its settings are in conf/method/guided.yaml, and its families, which any method can use, in
projections/families.py.
"""

import numpy as np

# The inverse temperatures that a candidate may take. The log-normal prior on them, of this
# deviation, stops held-out rows that happen to be all right from making one infinite.
SCALES = np.geomspace(1 / 16, 4, 19)
SCALE_PRIOR_SD = 0.5
# An average of calibrated classifiers is too cautious, so each one's logits are stretched by this.
SHARPENING = 1.15

# With few rows, much of one candidate's lead over another is luck, so it counts for only a third.
TEMPERING = 1 / 3
# A candidate that trails the best by this many nats on each of two folds would trail by about 25
# over five, which leaves it under a thousandth of the best one's weight.
HOPELESS = 5.0
# Censored times are too noisy for held-out rows to tell candidates apart, so the most strongly
# shrunk families get these prior odds, or their dimension if that is less.
RIDGES = ("linear", "linear_shrunk")
NOISY_RIDGE_ODDS = 20.0

# Enough resamples of the rows to give a dimension's probability to a percent or two.
BOOTSTRAPS = 1000

# Stage 2 shares out this many refits by weight; more cost time and hardly change the average.
REFITS = 16
# A candidate with less weight than this would not move a prediction.
LEAST_WEIGHT = 0.01
# Each pair of view and family costs a prediction one pass over the table.
MOST_KINDS = 8

# There is a signal if held-out predictions make the labels this much likelier, which is a one-sided
# z of 2.8. The folds share their training rows, which can double the variance of z, so noise
# reaches it in up to 2.4% of tries.
SIGNAL_ODDS = 50

# A fold's ranking of the features leaves out its lightest members, up to this weight, to save time.
STABILITY_NEGLIGIBLE_WEIGHT = 0.2
# Covariates are few, so one nonlinear and one linear family suffice for the fit on them alone.
COVARIATE_FAMILIES = ("principal", "linear")

# The report scores panels of these sizes with a ridge regression, as that is quick. Its penalty is
# this much for each row.
PANEL_SIZES = (1, 2, 3, 5, 8, 10, 15, 20, 30)
PANEL_RIDGE = 0.3
