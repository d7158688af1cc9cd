"""Sweeps of numbers and survival, and with batches, groups, covariates and panels."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from rpvbnn import RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival
from rpvbnn.cli import main
from rpvbnn.data.loading import load_data
from rpvbnn.data.modules import TableData
from rpvbnn.errors import InputError
from rpvbnn.model.storage import load_model
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.sweep.commands import average_folders, rerun_folder
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.launching import Dispatcher
from rpvbnn.training.problem import ALIGNED, COVARIATES

FILE = ("data=file", "data.path=t.csv", "data.id_column=id")
GUIDED = ("method=guided", "projection=supervised", "preprocess.views=[raw]", "weighting.folds=2")
TASKS = {
    "regression": ("data.label=y", "data.task=regression", "data.drop=[seen,kind,site]"),
    "survival": ("data.time=y", "data.event=seen", "data.drop=[kind,site]"),
}


@pytest.fixture
def frame(runs):
    """The outcome follows g0."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 6))).add_prefix("g").rename("s{}".format)
    table = table.assign(
        y=50 - 10 * table.g0 + rng.normal(size=90),
        seen=1 * (rng.random(90) < 0.7),
        kind=np.where(table.g0 > 0, "up", "down"),
        site=list("abc") * 30,
    ).rename_axis("id")
    table.to_csv("t.csv")
    return table


@pytest.mark.parametrize(
    ("task", "estimator", "score", "column"),
    [
        ("regression", RPVBNNRegressor, "r2", "prediction"),
        ("survival", RPVBNNSurvival, "concordance", "risk"),
    ],
)
@pytest.mark.slow
def test_a_sweep_trains_fused_averages_and_repeats(
    task, estimator, score, column, frame, run, runs, capsys
):
    run.train(*FILE, *TASKS[task], *GUIDED, "projection.dim=1,2", "data.val_size=0.2", "logger=csv")
    summary = run.summary
    assert (summary["task"], summary["engine"], summary["majority_rate"]) == (task, "cpu", None)
    assert min(summary[part][score] for part in ("train", "val", "test", "held_out")) > 0.8
    assert not summary["warnings"]
    assert list(load_model(run.folder / "model")[0].comparators) == ["lasso"]
    assert pd.read_csv(run.folder / "metrics.csv")[f"test_{score}"][0] == pytest.approx(
        summary["test"][score]
    )
    tested = pd.read_csv(run.folder / "test_predictions.csv")
    rows = frame.loc[tested["sample"]]
    np.testing.assert_allclose(tested[column], estimator.load(run.folder / "model").predict(rows))
    np.testing.assert_allclose(tested["label" if task == "regression" else "time"], rows.y)
    average_folders([run.folder], (runs / "again").folder, [], False)
    assert (runs / "again").summary["test"] == summary["test"]
    rerun_folder(run.folder, (runs / "anew").folder, [])
    assert "scores are identical" in capsys.readouterr().out


@pytest.mark.slow
def test_a_study_of_a_number_is_judged_by_its_error_and_chance_is_said(frame, run, capsys):
    frame.assign(y=frame.y.to_numpy()[::-1]).to_csv("t.csv")
    run.train(
        *FILE, *TASKS["regression"], "projection.dim=3", "model.hidden=2,4", "data.val_size=0.2"
    )
    study, printed = pd.read_csv(run.folder / "study.csv"), capsys.readouterr().out
    assert study.best.tolist() == (study["val.rmse.mean"] == study["val.rmse.mean"].min()).tolist()
    assert "Best by validation RMSE" in printed
    assert "The test R² is no better than chance" in printed
    assert "Validation RMSE" in (run.folder / "study.html").read_text()


def test_batches_a_panel_and_covariates_from_the_labels_file(frame, run, caplog):
    frame.filter(like="g").assign(g5=frame.g5.mask(frame.index == "s4", -999)).to_csv("t.csv")
    frame[["kind", "site"]].assign(age=np.arange(90) % 7).to_csv("labels.csv")
    data = ("data.labels=labels.csv", "data.label=kind", "data.batch=site")
    parts = ("preprocess.panel=2", "preprocess.covariates=[age]", "trainer.max_epochs=10")
    run.train(*FILE, *data, *GUIDED, *parts, "projection.dim=1")
    model = RPVBNNClassifier.load(run.folder / "model")
    assert (model.panel_[0], model.feature_names_in_[-1]) == ("g0", "age")
    assert set(run.members.fold.dropna()) == {0, 1, 2}
    assert set(model._ensemble.for_batches.findings.members.dim) == {1}
    assert "s4" in caplog.text
    assert run.summary["signal_found"] is model.signal_found_ is not None
    commonest = np.unique(model._ensemble.held_out.labels, return_counts=True)[1].max()
    assert run.summary["held_out"]["majority_rate"] == commonest / run.summary["train"]["rows"]


def test_aligned_and_covariate_members_are_launched_and_stored_like_any_other(
    frame, run, trained, monkeypatch
):
    launched = []
    launch = Dispatcher.train

    def spy(dispatcher, work):
        launched.extend(member for _, members in work.values() for member in members)
        return launch(dispatcher, work)

    monkeypatch.setattr(Dispatcher, "train", spy)
    data = ("data.label=kind", "data.batch=site", "data.drop=[y,seen]")
    parts = ("preprocess.covariates=[g5]", "trainer.max_epochs=10", "projection.dim=null")
    run.train(*FILE, *data, *GUIDED, *parts, "shards=2")
    assert {member.variant for member in launched} == {"", ALIGNED, COVARIATES}
    assert Counter(member for members, _ in trained for member in members) == Counter(launched)
    assert set(Store(run.folder).inventory().results) == set(launched)
    swept = load_model(run.folder / "model")[0]

    trained.clear()
    assert main(["average", str(run.folder)]) == 0
    assert not trained
    averaged = load_model(run.folder / "model")[0]

    rows = load_data(run.summary["provenance"]["config"]["data"], 0).train
    in_memory = fit_in_memory(prepare(rows, swept.settings))

    def answers(model):
        alone, aligned = (
            model.predict(model.rows(frame, b)).predictive for b in (None, frame.site)
        )
        assert not np.allclose(alone, aligned, atol=1e-3)
        return np.vstack(
            [alone, aligned, *(m.held_out.covariates_only for m in (model, model.for_batches))]
        )

    for model in (swept, averaged):
        np.testing.assert_allclose(answers(model), answers(in_memory), rtol=0, atol=1e-6)


def test_splits_follow_the_outcome_and_hashes_the_batches(frame):
    config = {"name": "file", "path": "t.csv", "label": "y", "task": "regression", "batch": "site"}
    before = load_data(config, 0)
    fifths = np.searchsorted(frame.y.quantile([0.2, 0.4, 0.6, 0.8]), before.test.labels)
    assert np.ptp(np.bincount(fifths)) <= 1
    frame.assign(site=list("cba") * 30).to_csv("t.csv")
    assert load_data(config, 0).train_hash != before.train_hash
    module = TableData("t.csv", label="y", task="regression")
    y = module.train_dataloader().dataset.tensors[1].numpy()
    np.testing.assert_allclose(module.likelihood.expected(y[:, None]), before.train.labels, 1e-5)


def test_no_copy_of_a_test_row_is_trained_on(runs):
    x, subjects = np.random.default_rng(0).normal(size=(20, 50)), np.repeat(np.arange(20), 2)
    np.savez("t.npz", X=x[subjects], Y=subjects % 2)
    apart, mixed = (load_data({"name": "file", "path": "t.npz"}, 0, isolate=i) for i in (1, 0))
    shared = [set(d.train.features[:, 0]) & set(d.test.features[:, 0]) for d in (apart, mixed)]
    assert list(map(bool, shared)) == [False, True]
    assert "1 = 2" in apart.warnings[0]


class Censored(pl.LightningDataModule):
    def train_dataloader(self):
        y = torch.stack([torch.arange(40) % 2, torch.arange(40) / 4], dim=1)
        return DataLoader(TensorDataset(torch.randn(40, 3), y), 16)


def test_a_data_module_of_ones_own_names_its_task():
    data = load_data({"_target_": Censored, "task": "survival"}, 0)
    assert (data.test.labels["event"].sum(), len(data.test)) == (6, 12)
    with pytest.raises(InputError, match="must be one label"):
        load_data({"_target_": Censored}, 0)
