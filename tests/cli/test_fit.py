import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from rpvbnn import RPVBNNClassifier

pytestmark = pytest.mark.usefixtures("no_plots")


def test_prints_the_reading_the_estimate_and_the_top_feature(fitted):
    out = fitted.result.out
    assert "60 samples and 15 features" in out
    assert "normal (30), tumour (30)" in out
    assert "'id' holds the sample ids" in out
    assert float(re.search(r"\nAccuracy +([\d.]+)%", out)[1]) > 90
    assert re.search(
        r"q-value\nTP53 +[\d.]+% +100% +raises tumour +\+[567]\.\d\d +[\d.]+e-\d\d", out
    )
    assert re.search(r"Sensitivity +[\d.]+% +[\d.]+% to [\d.]+%", out)
    assert "There is a signal" in out
    assert "The model uses the features'" in out
    assert "Stage 1" in fitted.result.err
    assert "Stage 1" not in out
    assert "cross-validated" in (fitted.model / "report.html").read_text()


def test_prints_each_score_once_and_no_jargon(fitted):
    out = fitted.result.out
    for title in ("AUC", "Accuracy", "Sensitivity", "Calibration slope", "Coverage"):
        assert len(re.findall(rf"^{title}  ", out, re.MULTILINE)) == 1
    assert out.count("AUC") == 1
    assert not re.search("member|wild|groups|cross-fitted", out + fitted.result.err)


def test_ranks_every_feature(fitted):
    ranking = pd.read_csv(fitted.ranking)
    assert list(ranking)[:4] == ["rank", "feature", "importance", "stability"]
    assert list(ranking.query("q_value < 0.01").feature) == ["TP53"]
    assert ranking.effect_tumour[0] > 0 > ranking.effect_size_normal[0]
    assert (len(ranking), ranking.feature[0]) == (15, "TP53")
    assert ranking.importance.is_monotonic_decreasing
    assert ranking.importance.sum() == pytest.approx(1)


def test_held_out_predictions_are_the_estimators(fitted):
    held_out = pd.read_csv(fitted.table.with_name("held_out.csv"))
    assert held_out[["sample", "label"]].to_numpy().tolist()[:2] == [
        ["S0", "normal"],
        ["S1", "tumour"],
    ]
    np.testing.assert_allclose(
        held_out[["p_normal", "p_tumour"]], RPVBNNClassifier.load(fitted.model).held_out_proba_
    )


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


def test_names_copies_and_outlying_cells(rpvbnn, tumours):
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 30))).add_prefix("H")
    noise = tumours(30).drop(columns="TP53").join(more.rename(index="S{}".format))
    noise.loc["S3", "G2"] = -999
    pd.concat([noise, noise.rename(index="{}b".format)]).to_csv("t.csv")
    out = rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", "--view=raw").out
    for text in (out, Path("m/report.html").read_text()):
        assert "S0 = S0b" in text
        assert "-999 for G2 in sample S3" in text
        assert "count the 60 samples as 30" in " ".join(text.split())
        assert "found no signal" in text
        assert "values as given." in text


def test_small_classes_are_said_to_share_a_threshold(rpvbnn, tumours):
    frame = tumours()
    frame.iloc[:10, -1] = ["polyp", "cyst"] * 5
    frame.to_csv("t.csv")
    shared = "'cyst', 'polyp'. These classes share one"
    assert shared in " ".join(rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m").out.split())
    assert shared in rpvbnn("predict", "m", "t.csv").err
    assert "share one" not in rpvbnn("predict", "m", "t.csv", "--alpha=0.2").err


def test_warns_when_the_batch_tells_the_label(rpvbnn, tumours):
    frame = tumours()
    frame.assign(run=np.where(frame.diagnosis.eq("tumour") ^ (frame.G1 > 1.5), 1, 2)).to_csv(
        "t.csv"
    )
    out = rpvbnn("fit", "t.csv", "--label=diagnosis", "--batch=run", "--out=m").out
    assert "Warning: The batch alone predicts the label" in out
    assert "Whole batches could not be held out" in out


def test_covariates_come_from_a_labels_file_too(rpvbnn, refused, tumours):
    frame = tumours().assign(sex=["F", "F", "M"] * 20).rename(columns={"TP53": "age"})
    frame.to_csv("whole.csv")
    frame.filter(like="G").T.to_csv("genes.csv")
    frame[["diagnosis", "age", "sex"]][::-1].to_csv("clinic.csv")
    frame[["age", "sex"]].to_csv("unlabelled.csv")
    command = ["fit", "genes.csv", "--labels=clinic.csv", "--out=m"]
    assert "'weight' is not in the file" in refused(
        *command, "--label=diagnosis", "--covariates=weight"
    )
    assert "several columns" in refused(*command, "--covariates=age")
    out = rpvbnn(*command, "--covariates=age,sex").out
    assert "add nothing clear to a guess from 'age', 'sex' alone" in " ".join(out.split())
    assert "There is a signal" not in out
    assert re.search(r"Without the features +AUC +(1\.000|0\.99)", out)
    joined = rpvbnn("predict", "m", "genes.csv", "--labels=unlabelled.csv")
    assert joined.out == rpvbnn("predict", "m", "whole.csv").out
    assert "missing from the data" not in joined.err
    assert "missing from the data" in rpvbnn("predict", "m", "genes.csv").err


def test_warns_of_screening_outside_the_folds(rpvbnn, fitted):
    screen = ["--set=preprocess.screen=5", "--set=weighting.isolate=false"]
    out = rpvbnn("fit", fitted.table, "--label=diagnosis", "--out=m", *screen).out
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
        (np.linspace(0, 1, 60), "--task regression"),
        (40 + np.arange(60) % 19, "--task regression"),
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
        ("--held-out=r.csv --ranking=r.csv", "both need r.csv"),
        ("--held-out=h.csv --method=paper", "holds no sample out"),
        ("--plots=t.csv", "is a file"),
        ("--plots=m/model.json", "needed for the model"),
        ("--panel=0", "1 or more"),
        ("--panel=16", "more than the 15 features"),
        ("--panel=2 --set=preprocess.panel=3", "Give only one"),
        ("--view=log", "not negative"),
        ("--covariates=G1,TP5", "Did you mean"),
        ("--positive=sick", "none of 'normal', 'tumour'"),
        ("--at=5", "is for survival"),
        ("--alpha=2", "between 0 and 1"),
        ("--specificity=95 --positive=tumour", "between 0 and 1"),
        ("--task=regression", "must hold numbers"),
        ("--out=t.csv", "is a file"),
        ("--out=t.csv/m", "is a file"),
    ],
)
def test_refuses_bad_flags_before_training(rpvbnn, tumours, flag, message):
    tumours().to_csv("t.csv")
    result = rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", *flag.split())
    assert result.status == 1
    assert result.err.count("\n") == 1
    assert message in result.err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]
