"""A diagnostic study from end to end: cohorts, a covariate, a panel and a threshold."""

import io
import re
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rpvbnn import RPVBNNClassifier


def cohorts(sites, seed):
    """UP and DOWN tell a case, and each site shifts them. Age tells it a little."""
    rng, site = np.random.default_rng(seed), np.repeat(sites, 30)
    case = np.arange(len(site)) % 2
    names = ["UP", "DOWN", *(f"G{i}" for i in range(10))]
    frame = pd.DataFrame(rng.normal(size=(len(site), 12)), columns=names)
    frame[["UP", "DOWN"]] += np.outer(1.6 * case + 0.5 * site, [1, -1])
    age = rng.normal(60 + 4 * case, 10)
    frame = frame.assign(age=age, site=site, state=np.where(case, "ill", "well")).round(3)
    return frame.rename(index="S{}".format).rename_axis("id")


@pytest.fixture(scope="module")
def study(rpvbnn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    cohorts([0, 1, 2], 0).to_csv(folder / "t.csv")
    flags = ["--label=state", "--batch=site", "--covariates=age", "--panel=2"]
    flags += ["--positive=ILL", "--specificity=0.95"]
    files = [f"--{name}={folder / name}" for name in ("out", "ranking", "held-out", "plots")]
    result = rpvbnn("fit", folder / "t.csv", *flags, *files)
    assert result.status == 0, result.err
    model = RPVBNNClassifier.load(folder / "out")
    return SimpleNamespace(folder=folder, path=folder / "out", model=model, out=result.out)


def predict(rpvbnn, study, frame, *flags):
    frame.to_csv("new.csv")
    result = rpvbnn("predict", study.path, "new.csv", *flags)
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out)), result.err


def test_each_cohort_gets_its_estimate(study):
    assert "Each cohort left out" in study.out
    for site, rows in pd.read_csv(study.folder / "held-out").groupby("batch"):
        auc = roc_auc_score(rows.label == "ill", rows.p_ill)
        assert re.search(rf"\n{site} +30 +{auc:.3f} \(", study.out)


def test_the_panel_its_directions_and_what_it_adds(study):
    ranking = pd.read_csv(study.folder / "ranking", index_col="feature").query("in_panel")
    assert ranking.direction.to_dict() == {"UP": "raises ill", "DOWN": "lowers ill"}
    assert ranking.effect_size["UP"] > 1 > -1 > ranking.effect_size["DOWN"]
    assert list(ranking.chosen) == [1, 1]
    assert "The features add to a guess from 'age' and each batch's mix" in " ".join(
        study.out.split()
    )


def test_the_threshold_is_kept_and_applied(rpvbnn, study):
    held_out = pd.read_csv(study.folder / "held-out")
    specificity = (held_out.query("label == 'well'").prediction == "well").mean()
    assert re.search(rf"Specificity +{specificity:.1%}", study.out)
    well = held_out.query("label == 'well'")
    assert (well.p_ill <= study.model.threshold_).mean() >= 0.95
    for site, rows in held_out.groupby("batch"):  # of 30 others, 95% takes the highest
        chosen_elsewhere = well.p_ill[well.batch != site].max()
        assert ((rows.prediction == "ill") == (rows.p_ill > chosen_elsewhere)).all()
    assert f"above a probability of {study.model.threshold_:.3g}" in study.out
    predicted, _ = predict(rpvbnn, study, cohorts([0, 1, 2], 1))
    assert ((predicted.prediction == "ill") == (predicted.p_ill > study.model.threshold_)).all()
    assert ((predicted.prediction == "ill") != (predicted.p_ill > 0.5)).any()


def test_a_panel_needs_only_its_features(rpvbnn, study):
    new = cohorts([1], 1)
    alone, err = predict(rpvbnn, study, new[["age", "DOWN", "UP"]], "--explain=e.csv")
    pd.testing.assert_frame_equal(alone, predict(rpvbnn, study, new)[0])
    assert "warning" not in err
    shares = pd.read_csv("e.csv", index_col=["sample", "explains"])
    assert list(shares) == ["base", "UP", "DOWN", "age"]
    # The estimator explains the second class, and the command the positive one.
    np.testing.assert_allclose(shares.drop(columns="base"), -study.model.explain(new), atol=1e-6)
    assert (
        np.corrcoef(shares.UP, new.UP)[0, 1] > 0.8 > -0.8 > np.corrcoef(shares.DOWN, new.DOWN)[0, 1]
    )


def test_a_new_cohort_is_aligned_only_on_request(rpvbnn, study, no_plots):
    new = cohorts([7], 1)
    alone, _ = predict(rpvbnn, study, new)
    aligned, err = predict(rpvbnn, study, new, "--batch=site", "--label=state", "--report=r.html")
    accuracies = [(p.prediction == new.state.to_numpy()).mean() for p in (alone, aligned)]
    assert accuracies[0] < 0.65 < 0.75 < accuracies[1]
    assert re.search(rf"\nAccuracy +{accuracies[1]:.1%}", err)
    assert float(re.search(r"Lasso +Log-loss +([\d.]+)", err)[1]) < 0.6  # so it was aligned too
    assert "by its own samples without their outcomes" in Path("r.html").read_text()
    pd.testing.assert_frame_equal(predict(rpvbnn, study, new, "--align")[0], aligned)
    few, err = predict(rpvbnn, study, new[:9], "--align")
    pd.testing.assert_frame_equal(few, alone[:9], check_dtype=False)
    assert "9 samples were not aligned" in err


def test_a_panel_is_compared_with_a_lasso_of_all_features(rpvbnn, study, no_plots):
    new = cohorts([1], 1)
    predicted, err = predict(rpvbnn, study, new, "--label=state")
    own = roc_auc_score(new.state == "ill", predicted.p_ill)
    assert re.search(r"AUC\D+(\d\.\d+)", err)[1] == f"{own:.3f}"
    by_age = roc_auc_score(new.state == "ill", new.age)
    assert re.search(rf"Covariates alone +AUC +{by_age:.3f} +{own - by_age:.3f} \(", err)
    assert float(re.search(r"Lasso +AUC +([\d.]+)", err)[1]) > 0.85
    _, err = predict(rpvbnn, study, new[["age", "UP", "DOWN", "state"]], "--label=state")
    assert "the lasso is not compared" in " ".join(err.split())
    assert re.search(rf"Covariates alone +AUC +{by_age:.3f}", err)


def test_plots_are_saved_with_their_text_as_text(rpvbnn, study):
    plots = {path.name: ElementTree.parse(path) for path in (study.folder / "plots").iterdir()}
    assert {
        "roc.svg",
        "decision-curve.svg",
        "the-samples.svg",
        "score-against-panel-size.svg",
    } < set(plots)
    assert {"UP", "DOWN", "ill"} < set(plots["heat-map.svg"].getroot().itertext())
    predict(rpvbnn, study, cohorts([1], 1), "--label=state", "--plots=p", "--plot-format=pdf")
    assert Path("p/roc.pdf").read_bytes().startswith(b"%PDF")
