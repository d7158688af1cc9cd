"""Numbers and survival, and the example study."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpvbnn import RPVBNNRegressor, RPVBNNSurvival
from rpvbnn.outcomes.survival.outcome import records

SURVIVAL = ["--time=days", "--event=status"]
pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def doses(tumours):
    def make(seed):
        frame = tumours(seed=seed).drop(columns="diagnosis")
        return frame.assign(dose=100 - 10 * frame.TP53 + 5 * frame.pop("G1"))

    return make


@pytest.fixture
def patients(tumours):
    def make(seed):
        frame, rng = tumours(seed=seed).drop(columns="diagnosis"), np.random.default_rng(seed)
        days = np.ceil(400 * rng.weibull(2, 60) / np.exp(0.25 * frame.TP53))
        return frame.assign(days=days.clip(upper=350), status=np.where(days < 350, "dead", "alive"))

    return make


def test_a_number(rpvbnn, doses):
    doses(0).to_csv("t.csv")
    out = rpvbnn("fit", "t.csv", "--label=dose", "--task=regression", "--out=m", "--held-out=h").out
    assert float(re.search(r"\nR² +([\d.]+)", out)[1]) > 0.8
    assert re.search(r"TP53 .* lowers the outcome", out)
    model, new = RPVBNNRegressor.load("m"), doses(1)
    np.testing.assert_allclose(pd.read_csv("h").prediction, model.held_out_prediction_)
    new.iloc[0, :-1] *= 1000
    new.to_csv("new.csv")
    flags = ["--label=dose", "--alpha=0.2", "--out=p.csv", "--explain=e.csv"]
    out = rpvbnn("predict", "m", "new.csv", *flags).out
    assert re.search(rf"\nR² +{model.score(new, new.dose):.3f}", out)
    predicted = pd.read_csv("p.csv")
    assert list(predicted) == ["sample", "prediction", "low", "high", "uncertainty", "flag"]
    ends = predicted[["low", "high"]].to_numpy()
    missed = (new.dose.to_numpy() < ends[:, 0]) | (new.dose.to_numpy() > ends[:, 1])
    assert re.search(rf"\nCoverage +{1 - missed.mean():.1%} .* 80%", out)
    assert re.search(r"\nLasso +R² ", out)
    assert np.isnan(ends[0]).all()
    np.testing.assert_allclose(ends[1:], model.predict_interval(new, 0.2)[1:])
    np.testing.assert_allclose(pd.read_csv("e.csv").iloc[:, 3:], model.explain(new), atol=1e-6)
    for report in ("m/report.html", "p-report.html"):
        assert all(
            t in Path(report).read_text() for t in ("against observed", "Residuals", "Covered")
        )


def test_survival(rpvbnn, refused, patients):
    patients(0).to_csv("t.csv")
    assert "Events:          " in rpvbnn("inspect", "t.csv", *SURVIVAL, "--event-value=dead").out
    flags = ["--event-value=dead", "--out=m", "--held-out=h", "--at=150"]
    out = rpvbnn("fit", "t.csv", *SURVIVAL, *flags).out
    assert all(text in out for text in ("AUC at time 150", "Log-rank test: p", "1 (reference)"))
    assert re.search(r"TP53 .* raises the risk", out)
    model, new, held_out = RPVBNNSurvival.load("m"), patients(1), pd.read_csv("h")
    assert held_out.event.tolist() == (patients(0).status == "dead").tolist()
    assert set(held_out.risk_group.value_counts()) == {20}
    new.to_csv("new.csv")
    # The event's spelling is the one that the fit was given.
    result = rpvbnn("predict", "m", "new.csv", *SURVIVAL, "--at=100,200", "--report=r.html")
    score = model.score(new, records(new.status == "dead", new.days))
    assert score > 0.62
    assert re.search(rf"\nConcordance +{score:.3f}", result.err)
    assert re.search(r"\nLasso +Brier score at time 200 ", result.err)
    predicted = pd.read_csv(io.StringIO(result.out))
    np.testing.assert_allclose(predicted.risk, model.predict(new))
    assert list(predicted.risk_group) == list(model.predict_risk_group(new))
    curves = predicted[["survival_100", "survival_200"]]
    np.testing.assert_allclose(curves, model.predict_survival(new, [100, 200]))
    assert "up to time 100" in Path("r.html").read_text()
    assert "Kaplan-Meier curves" in Path("m/report.html").read_text()
    assert "from 0 to 350" in refused("predict", "m", "new.csv", "--at=351")
    assert "--time and --event" in refused("predict", "m", "new.csv", "--label=days")


def test_a_method_that_holds_nothing_out_has_no_risk_groups(rpvbnn, patients):
    patients(0).to_csv("t.csv")
    flags = [*SURVIVAL, "--event-value=dead", "--method=paper", "--out=m"]
    assert "estimate: none" in rpvbnn("fit", "t.csv", *flags).out
    predicted = pd.read_csv(io.StringIO(rpvbnn("predict", "m", "t.csv").out))
    assert predicted.risk_group.isna().all()
    assert predicted.risk.notna().all()


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"days": 7}, ["--label=days", "--task=regression"], "is 7 in all 60 samples"),
        ({}, ["--label=days", "--task=regression", "--positive=1"], "is for classes"),
        ({"days": np.arange(60) - 1, "status": 1}, SURVIVAL, "Times must be 0 or more"),
        ({"days": 7, "status": 1}, SURVIVAL, "nothing to predict"),
        ({"status": 0}, SURVIVAL, "all are censored"),
        ({"status": np.arange(60) % 3}, SURVIVAL, "must hold two values"),
        ({"status": 1 + np.arange(60) % 2}, SURVIVAL, "--event-value"),
        ({}, SURVIVAL, "--event-value"),
        ({}, [*SURVIVAL, "--event-value=died"], "is none of"),
        ({}, ["--time=days"], "both --time and --event"),
    ],
)
def test_an_outcome_that_cannot_be_fitted(refused, patients, changes, flags, message):
    patients(0).assign(**changes).to_csv("t.csv")
    assert message in refused("fit", "t.csv", *flags, "--out=m")
    assert not Path("m").exists()


@pytest.mark.parametrize("task", ["classification", "regression", "survival"])
def test_the_example_is_read_by_the_flags_that_it_suggests(rpvbnn, task):
    out = rpvbnn("example", f"--task={task}", "--out=e").out
    flags = re.search(r"rpvbnn fit (.*) --covariates", out)[1].split()
    read = rpvbnn("inspect", *flags)
    assert re.search(r"Samples: +150 .*\nFeatures: +602 ", read.out)
    assert "north (50)" in read.out
    assert "Warning" not in read.out


def test_the_example_replaces_no_other_file(rpvbnn, refused):
    assert rpvbnn("example").status == rpvbnn("example").status == 0
    Path("study.csv").unlink()
    assert "is there already" in refused("example", "--seed=1")
    assert not Path("study.csv").exists()
    assert rpvbnn("example", "--seed=1", "--overwrite").status == 0
