from collections import Counter

import numpy as np
import pandas as pd
import pytest


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            if seen[item.function] % 3:
                item.add_marker("slow")
            seen[item.function] += 1


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the docs' examples name."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(44, 9))).add_prefix("gene")
    table.assign(diagnosis=np.where(table.gene0 > 0, "high", "low"))[:40].to_csv(
        "tumours.csv", index=False
    )
    table[40:].to_csv("new.csv", index=False)
    return tmp_path


def run_python(code):
    """The names that a page's code defines. Any family that it adds is taken out again."""
    from rpvbnn.projections.families import LEARNT

    names, families = {}, dict(LEARNT)
    try:
        exec(code, names)
    finally:
        LEARNT.clear()
        LEARNT.update(families)
    return names
