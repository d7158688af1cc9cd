"""An invented study with a known answer: gene counts from several sites, and a new site's."""

import numpy as np
import pandas as pd

from rpvbnn.seeds import generator

_SITES = {"north": 50, "south": 50, "east": 50, "west": 80}
_NEW_SITE = "west"
_GENES, _MARKERS, _PATHWAYS = 600, 8, 5
_FOLLOW_UP = 60  # months


def example_study(task: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """The study, the new site's samples, and the true markers with their signs.

    A hidden severity, which rises with age, moves the markers and sets the outcome.
    """
    rng, sites = generator(seed, "example"), np.repeat(list(_SITES), list(_SITES.values()))
    count, genes = len(sites), [f"gene{number:03}" for number in range(1, _GENES + 1)]
    age, sex = rng.integers(40, 81, count), rng.choice(["F", "M"], count)
    own = rng.normal(size=count)
    severity = 0.9 * own + 0.45 * (age - age.mean()) / age.std()
    markers, signs = np.sort(rng.permutation(_GENES)[:_MARKERS]), np.resize([1, -1], _MARKERS)
    logs = rng.normal(5.5, 1.6, _GENES) + rng.normal(0, 0.5, (count, _GENES))
    logs += rng.normal(size=(count, _PATHWAYS)) @ rng.normal(0, 0.12, (_PATHWAYS, _GENES))
    logs += rng.normal(0, 0.25, (len(_SITES), _GENES))[pd.factorize(sites)[0]]
    logs[:, markers] += 0.45 * own[:, None] * signs
    counts = rng.poisson(np.exp(logs + rng.normal(0, 0.3, (count, 1))))  # of unequal depths

    noisy = severity + rng.normal(0, 0.3, count)
    relapse, end = 36 * rng.weibull(2, count) / np.exp(0.6 * severity), rng.uniform(24, 120, count)
    end = end.clip(max=_FOLLOW_UP)
    outcomes: dict[str, dict[str, np.ndarray]] = {
        "classification": {"diagnosis": np.where(noisy > 0.2, "cancer", "healthy")},
        "regression": {"size": (30 + 6 * noisy).round(1)},
        "survival": {"months": np.minimum(relapse, end).round(1), "relapsed": 1 * (relapse < end)},
    }
    samples = [f"S{number:03}" for number in range(1, count + 1)]
    columns = {"sample": samples, **outcomes[task], "site": sites, "age": age, "sex": sex}
    table = pd.concat([pd.DataFrame(columns), pd.DataFrame(counts, columns=genes)], axis=1)
    truth = {genes[marker]: int(sign) for marker, sign in zip(markers, signs, strict=True)}
    return table[sites != _NEW_SITE], table[sites == _NEW_SITE], truth
