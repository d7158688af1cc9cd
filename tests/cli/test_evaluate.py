import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

RAW = "--view=raw"


@pytest.mark.slow
def test_compares_all_contenders(rpvbnn, fitted):
    result = rpvbnn("evaluate", fitted.table, "--label=diagnosis", "--splits=2", RAW)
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


@pytest.mark.slow
def test_noise_measured_again_is_no_signal_with_or_without_its_subjects(rpvbnn):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 4)
    x = rng.normal(size=(40, 80))[patients] + 0.05 * rng.normal(size=(160, 80))
    frame = pd.DataFrame(x).add_prefix("g").assign(y=patients % 2, patient=patients)
    frame.to_csv("t.csv", index=False)
    command = ["evaluate", "t.csv", "--label=y", "--splits=2", "--baselines=none", "--json", RAW]
    found, named = (
        json.loads(rpvbnn(*command, *flags).out)
        for flags in (["--drop=patient", "--group=none"], ["--group=patient"])
    )
    assert found["scores"] == named["scores"]
    assert named["scores"]["guided"]["accuracy"]["mean"] < 0.7
    assert (found["signal_found"], named["signal_found"]) == (False, False)
    assert ("copies" in found["notes"][0], named["notes"]) == (True, [])
    assert (named["data"]["n_groups"], named["majority_rate"]) == (40, 0.5)
    assert "found no signal" in Path(named["report"]).read_text()


def test_batches_are_left_out_in_turn(rpvbnn, tumours):
    frame = tumours(rows=72).assign(site=np.repeat(list("abc"), 24))
    frame.assign(TP53=frame.TP53 + 20 * (frame.site == "c")).to_csv("t.csv")
    flags = ["--label=diagnosis", "--batch=site", "--baselines=none", "--splits=9", RAW]
    result = rpvbnn("evaluate", "t.csv", *flags)
    scores = pd.read_csv("t-evaluation/scores.csv").set_index("batch")
    assert list(scores.index) == ["a", "b", "c"]
    assert scores.accuracy["c"] < 0.6 < 0.85 < scores.aligned_accuracy["c"]
    assert re.search(rf"c +24 +{scores.auc['c']:.3f} / {scores.aligned_auc['c']:.3f}", result.out)
    assert "Not used, as each batch was left out" in result.err


@pytest.mark.parametrize(
    ("flags", "score", "title"),
    [
        (["--label=y", "--task=regression"], "r2", "Predicted against observed"),
        (["--time=y", "--event=seen"], "concordance", "Ridge Cox"),
    ],
)
@pytest.mark.sampled
def test_numbers_and_survival_beside_their_covariates(rpvbnn, tumours, flags, score, title):
    frame = tumours(rows=120).drop(columns="diagnosis")
    frame = frame.assign(y=12 - frame.TP53 + frame.G2 / 3)
    frame.assign(**{"seen": 1 * (frame.G3 < 1)} if score != "r2" else {}).to_csv("t.csv")
    more = ["--covariates=G1", "--baselines=ridge,covariates", "--splits=1", "--json", RAW]
    result = json.loads(rpvbnn("evaluate", "t.csv", *flags, *more).out)
    ours, theirs = (result["scores"][name][score]["mean"] for name in ("guided", "covariates"))
    gap = result["differences"]["covariates"][score]
    assert gap["estimate"] == pytest.approx(ours - theirs)
    assert max(gap["low"], 0.1) < gap["estimate"] < gap["high"]
    assert (result["signal_found"], result["majority_rate"]) == (True, None)
    assert title in Path(result["report"]).read_text()


def test_the_positive_class_is_called_at_its_threshold_by_a_panel(rpvbnn, tumours):
    frame = tumours(rows=400)
    frame.assign(TP53=frame.TP53 - 4.5 * (frame.diagnosis == "tumour")).to_csv("t.csv")
    flags = ["--label=diagnosis", "--splits=1", "--baselines=none", "--json", "--panel=2", RAW]
    result = json.loads(
        rpvbnn("evaluate", "t.csv", *flags, "--positive=Normal", "--specificity=0.1").out
    )
    shares = {name: row["estimate"] for name, row in result["intervals"].items()}
    assert result["positive"] == "normal"
    assert list(result["scores"]) == ["guided"]
    assert result["scores"]["guided"]["accuracy"]["sd"] is None
    assert shares["specificity"] < 0.4 < 0.9 < shares["sensitivity"]
    assert result["scores"]["guided"]["accuracy"]["mean"] > shares["accuracy"]


def test_keeps_a_models_report(refused, fitted):
    message = refused("evaluate", fitted.table, "--label=diagnosis", "--out", fitted.model)
    assert "Choose another --out" in message


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--splits=0", "at least 1"),
        ("--test-size=30", "between 0 and 1"),
        ("--test-size=0.001", "too few"),
        ("--baselines=pls", "choose from ridge"),
        ("--baselines=covariates", "choose from ridge"),
        ("--positive=cancer", "none of"),
    ],
)
def test_refuses_bad_flags(refused, fitted, flag, message):
    assert message in refused("evaluate", fitted.table, "--label=diagnosis", flag)
    assert not list(Path().iterdir())
