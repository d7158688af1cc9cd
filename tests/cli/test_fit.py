import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from rpvbnn import RPVBNNClassifier


def test_prints_the_reading_the_estimate_and_the_top_feature(fitted):
    out = fitted.result.out
    assert "60 samples and 15 features" in out
    assert "normal (30), tumour (30)" in out
    assert "'id' holds the sample ids" in out
    assert float(re.search(r"estimate: accuracy ([\d.]+)%", out)[1]) > 90
    assert re.search(r"Stability\nTP53 +[\d.]+% +100%", out)
    assert "no signal" not in out
    assert "Stage 1" in fitted.result.err
    assert "Stage 1" not in out
    assert "cross-fitted" in (fitted.model / "report.html").read_text()


def test_ranks_every_feature(fitted):
    ranking = pd.read_csv(fitted.ranking)
    assert list(ranking) == ["rank", "feature", "importance", "stability"]
    assert (len(ranking), ranking.feature[0]) == (15, "TP53")
    assert ranking.importance.is_monotonic_decreasing
    assert ranking.importance.sum() == pytest.approx(1)


def test_the_estimator_refits_the_same_model(rpvbnn, tumours):
    frame = tumours()[:45].query("diagnosis == 'tumour' or G1 > 0")
    frame.to_csv("t.csv")
    rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", "--seed=4", "--class-weight=balanced")
    loaded, labels = RPVBNNClassifier.load("m"), frame.pop("diagnosis")
    assert (loaded.method, loaded.random_state, loaded.class_weight) == ("guided", 4, "balanced")
    refitted = clone(loaded).fit(frame, labels)
    np.testing.assert_allclose(
        refitted.predict_proba(frame), loaded.predict_proba(frame), atol=1e-4
    )


def test_says_when_there_is_no_signal(rpvbnn, tumours):
    tumours().drop(columns="TP53").to_csv("t.csv")
    out = rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m").out
    assert "found no signal" in out
    assert "Top features" not in out
    assert "found no signal" in Path("m/report.html").read_text()
    assert "found no signal" in rpvbnn("predict", "m", "t.csv").err


def test_warns_that_screening_flatters_the_estimate(rpvbnn, fitted):
    out = rpvbnn(
        "fit", fitted.table, "--label=diagnosis", "--out=m", "--set=preprocess.screen=5"
    ).out
    assert "too optimistic" in out
    assert "too optimistic" in Path("m/report.html").read_text()
    assert "too optimistic" not in fitted.result.out


def test_an_existing_model_is_replaced_only_on_request(rpvbnn, refused, fitted):
    command = ["fit", fitted.table, "--label=diagnosis", "--out=m"]
    assert rpvbnn(*command).status == 0
    first = Path("m/model.json").read_bytes()
    assert first == (fitted.model / "model.json").read_bytes()  # the same seed
    assert "--overwrite" in refused(*command, "--seed=1")
    assert Path("m/model.json").read_bytes() == first
    assert rpvbnn(*command, "--seed=1", "--overwrite").status == 0
    assert Path("m/model.json").read_bytes() != first


def test_the_model_may_go_beside_the_data(rpvbnn, refused, tumours):
    tumours().to_csv("t.csv")
    command = ["fit", "t.csv", "--label=diagnosis", "--out=.", "--ranking=r.csv", "--overwrite"]
    Path("report.html").write_text("mine")
    assert "no part of a model" in refused(*command)
    Path("report.html").rename("mine.html")
    assert rpvbnn(*command).status == 0
    assert {"t.csv", "r.csv", "mine.html", "model.json"} < {path.name for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 60), "measurement"),
        (40 + np.arange(60) % 19, "continuous"),
        ([f"P{i // 2}" for i in range(60)], "like an id"),
        (["sick"] * 60, "one class only"),
    ],
    ids=["measurement", "age", "patient", "constant"],
)
def test_refuses_a_label_that_is_no_class(refused, tumours, values, message):
    tumours().assign(diagnosis=values).to_csv("t.csv")
    assert message in refused("fit", "t.csv", "--label=diagnosis", "--out=m")
    assert not Path("m").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--label=diagnosys", "Did you mean 'diagnosis'"),
        ("--set=trainer.rl=1", "did you mean 'trainer.lr'"),
        ("--set=trainer.lr", "KEY=VALUE"),
        ("--set=trainer.lr=[", "KEY=VALUE"),
        ("--set=trainer.lr=-1", "trainer.lr must be"),
        ("--set=seed=1", "--seed"),
        ("--ranking=t.csv", "overwrite the input"),
        ("--ranking=m/model.json", "needed for the model"),
        ("--ranking=m", "needed for the model"),
        ("--out=t.csv", "is a file"),
        ("--out=t.csv/m", "is a file"),
    ],
)
def test_refuses_bad_flags_before_training(rpvbnn, tumours, flag, message):
    tumours().to_csv("t.csv")
    result = rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", flag)
    assert result.status == 1
    assert result.err.count("\n") == 1
    assert message in result.err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]
