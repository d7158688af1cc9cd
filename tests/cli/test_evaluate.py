import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def test_compares_all_contenders(rpvbnn, fitted):
    result = rpvbnn("evaluate", fitted.table, "--label=diagnosis", "--splits=2")
    scores = pd.read_csv("tumours-evaluation/scores.csv")
    assert list(scores.contender) == ["guided", "ridge", "lasso", "forest", "boosting", "vbnn"] * 2
    assert scores.accuracy.min() > 0.8
    ridge = scores.log_loss[scores.contender == "ridge"]
    line = re.search("Ridge logistic.*", result.out)[0]
    assert line.endswith(f"{ridge.mean():.3f} ± {ridge.std():.3f}")
    assert "18 of 60 samples" in result.out
    assert "Split 2 of 2: VBNN" in result.err
    report = Path("tumours-evaluation/report.html").read_text()
    assert f"{ridge.mean():.3f} ± {ridge.std():.3f}" in report
    assert "TP53" in report


def test_groups_remove_the_gain_from_recognising_a_patient(rpvbnn):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 4)
    x = rng.normal(size=(40, 80))[patients] + 0.05 * rng.normal(size=(160, 80))
    frame = pd.DataFrame(x).add_prefix("g").assign(y=patients % 2, patient=patients)
    frame.to_csv("t.csv", index=False)
    command = ["evaluate", "t.csv", "--label=y", "--splits=3", "--baselines=ridge", "--json"]
    leaky, honest = (
        json.loads(rpvbnn(*command, flag).out) for flag in ("--drop=patient", "--group=patient")
    )
    assert leaky["scores"]["ridge"]["accuracy"]["mean"] > 0.9
    assert honest["scores"]["ridge"]["accuracy"]["mean"] < 0.7
    assert (leaky["signal_found"], honest["signal_found"]) == (True, False)
    assert (honest["data"]["n_groups"], honest["majority_rate"]) == (40, 0.5)
    assert "found no signal" in Path(honest["report"]).read_text()


def test_one_split_has_no_spread(rpvbnn, fitted):
    flags = ["--label=diagnosis", "--splits=1", "--baselines=none", "--json"]
    scores = json.loads(rpvbnn("evaluate", fitted.table, *flags).out)["scores"]
    assert list(scores) == ["guided"]
    assert scores["guided"]["accuracy"]["sd"] is None


def test_keeps_a_models_report(refused, fitted):
    message = refused("evaluate", fitted.table, "--label=diagnosis", "--out", fitted.model)
    assert "Choose another --out" in message


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--splits=0", "at least 1"),
        ("--test-size=30", "between 0 and 1"),
        ("--test-size=0.001", "too few"),
        ("--baselines=svm", "choose from ridge"),
    ],
)
def test_refuses_bad_flags(refused, fitted, flag, message):
    assert message in refused("evaluate", fitted.table, "--label=diagnosis", flag)
    assert not list(Path().iterdir())
