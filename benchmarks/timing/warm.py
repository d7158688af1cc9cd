"""A script: times warm fits with whichever rpvbnn it finds, and writes the seconds as JSON."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import scale

import rpvbnn


def seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(1 + rounds):  # the first imports, and loads the kernels
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def main(names: list[str], features: int, new_rows: int, rounds: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    classes = np.arange(100 + new_rows) % 2
    logs = rng.normal(rng.normal(1, 2, features), 1, (len(classes), features))
    logs[:, :50] += 0.7 * classes[:, None]
    # Counts with zeros and unequal depths, so that no view repeats another.
    counts = rng.poisson(np.exp(logs + rng.normal(0, 0.5, (len(logs), 1)))).astype(np.float64)
    x, y = counts[:100], classes[:100]
    z = scale(np.log1p(x))
    number = logs[:100, :50].mean(1)
    records = np.rec.fromarrays([rng.random(100) < 0.7, rng.exponential(np.exp(-3 * number))])
    model = rpvbnn.RPVBNNClassifier(random_state=0)
    work = {
        "fit": lambda: model.fit(x, y),
        "predict": lambda: model.predict_proba(counts[100:]),
        "regression": lambda: rpvbnn.RPVBNNRegressor(random_state=0).fit(x, number),
        "survival": lambda: rpvbnn.RPVBNNSurvival(random_state=0).fit(x, records),
        "ridge": lambda: LogisticRegressionCV(n_jobs=-1).fit(z, y),
        "lasso": lambda: LogisticRegressionCV(l1_ratios=[1], solver="liblinear").fit(z, y),
        "forest": lambda: RandomForestClassifier(300, n_jobs=-1).fit(z, y),
    }
    found = {name: seconds(work[name], rounds) for name in names}
    return found | {"views": model.members_.view.nunique()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_text(json.dumps(main(**json.loads(sys.argv[2]))))
