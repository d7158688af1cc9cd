"""Validation rows, settings side by side, searching them, and repeating a run."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from rpvbnn import InputError
from rpvbnn.cli import main
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.loading import load_data
from rpvbnn.model.storage import load_model
from rpvbnn.report.study_page import study_report

STUDY = ("projection.dim=8,12", "model.hidden=8,16", "seed=0,1", "data.val_size=0.2")


def table(run, name):
    return pd.read_csv(run.folder / name)


@pytest.mark.slow
def test_a_study_has_a_row_for_each_setting_and_repeats_exactly(runs, capsys):
    run = (runs / "run").train(*STUDY, "averaging.refit_members=1")
    index, study = table(run, "index.csv"), table(run, "study.csv")
    assert index[["model.hidden", "seed"]].values.tolist() == [[8, 0], [8, 1], [16, 0], [16, 1]]
    assert study[["model.hidden", "seeds"]].values.tolist() == [[8, 2], [16, 2]]
    losses = index["val.log_loss"].to_numpy().reshape(2, 2)
    np.testing.assert_allclose(study["val.log_loss.mean"], losses.mean(1))
    np.testing.assert_allclose(study["val.log_loss.sd"], losses.std(1, ddof=1))
    best = losses.mean(1).argmin()
    assert study.best.tolist() == [best == 0, best == 1]
    assert f"): model.hidden={[8, 16][best]}" in capsys.readouterr().out
    assert "data:image/svg" in (run.folder / "study.html").read_text()

    last = run / "model.hidden=16,seed=1"
    data, model = (
        load_data({"name": "simulate4", "val_size": 0.2}, 1),
        load_model(last.folder / "model")[0],
    )
    for part, rows in (("train", data.train), ("val", data.validation), ("test", data.test)):
        scored = model.predict(rows.features).predictive, rows.labels
        scores = model.outcome.summary(*scored) | model.outcome.calibration(*scored)
        assert last.summary[part] == pytest.approx(scores | {"rows": len(rows)})
    assert [len(data.train), len(data.validation)] == [168, 42]

    assert main(["rerun", "run", "--out", "again"]) == 0
    assert table(runs / "again", "study.csv").equals(study)
    printed = capsys.readouterr().out
    assert "are those of the recorded sweep" in printed
    assert "The scores are identical" in printed


@pytest.mark.slow
def test_test_rows_change_no_validation_score_and_no_choice(runs):
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    x = rng.normal(size=(80, 6)) + labels[:, None]
    tested = Dataset(np.arange(80)[:, None], labels).split(0.3, seed=0)[1].features.ravel()
    for name in ("first", "second"):
        np.savez(f"{name}.npz", X=x, Y=labels)
        source = ("data=file", f"data.path={name}.npz", "data.val_size=0.3")
        (runs / name).train(*source, "projection.dim=6", "trainer.lr=0.0001,0.1")
        x[tested] = 1 - x[tested]  # the better model becomes the worse on them
    first, second = (table(runs / name, "study.csv") for name in ("first", "second"))
    kept = [column for column in first if not column.startswith("test.")]
    assert first[kept].equals(second[kept])
    assert first["test.log_loss.mean"].idxmin() != second["test.log_loss.mean"].idxmin()


def test_validation_rows_are_stratified_and_keep_groups_whole(tmp_path):
    patients = np.arange(120) // 3
    frame = pd.DataFrame(
        {"a": patients + 0.5, "patient": patients, "kind": np.where(patients % 4, "u", "v")}
    )
    frame.assign(patient="p" + frame.patient.astype(str)).to_csv(tmp_path / "t.csv", index=False)
    config = {"name": "file", "path": tmp_path / "t.csv", "label": "kind", "group": "patient"}
    plain, data = load_data(config, 0), load_data(config | {"val_size": 0.25}, 0)
    train, validation, test = (
        set(rows.groups) for rows in (data.train, data.validation, data.test)
    )
    assert not train & validation
    assert (train | validation, test) == (set(plain.train.groups), set(plain.test.groups))
    assert (data.validation.labels == "v").mean() == pytest.approx(0.25, abs=0.05)


def test_without_validation_rows_no_setting_is_the_best(run, capsys):
    run.train("projection.dim=3", "projection=ternary,gaussian")
    assert table(run, "study.csv")[["projection", "best"]].values.tolist() == [
        ["ternary", False],
        ["gaussian", False],
    ]
    assert "data.val_size=0.2" in capsys.readouterr().out


def test_settings_are_compared_only_on_the_same_data(run):
    short = ("projection.dim=3", "trainer.max_epochs=2", "data.val_size=0.2")
    run.train(*short, "experiment=simulate2,simulate4")
    assert table(run, "study.csv").best.all()


@pytest.mark.parametrize(("sd", "tied"), [(0.2, True), (0.01, False), (np.nan, False)])
def test_the_page_says_when_the_best_setting_is_tied(sd, tied):
    losses = {"val.log_loss.mean": [0.3, 0.2], "val.log_loss.sd": sd}
    study = pd.DataFrame({"k": ["a", "b"], "seeds": 3, "best": [False, True], **losses})
    page = study_report("t", pd.DataFrame({"complete": [True]}), study, ["k"], ["val.log_loss"])
    assert ("tied with k=a" in page) == tied


@pytest.mark.slow
def test_the_protocols_widths_share_one_search(run, trained):
    run.train("experiment=protocol", "averaging.refit_hidden=3,5")
    assert [members[0].stage for members, _ in trained] == [1, 2, 2]
    narrow, wide = (run / f"averaging.refit_hidden={width}" for width in (3, 5))
    assert narrow.members[:4].equals(wide.members[:4])
    assert (narrow.members.kl[4:] != wide.members.kl[4:]).all()
    assert table(run, "study.csv").best.sum() == 1
    assert main(["rerun", str(wide.folder), "--out", "wide"]) == 0
    assert main(["average", str(wide.folder), "averaging.refit_hidden=3"]) == 1


def test_a_rerun_says_what_differs(runs, capsys):
    (code := runs.folder / "own_matrix.py").write_text(
        "from tests.parts import torch\ndef eye(p, d): return torch.eye(d, p)\n"
    )
    x, labels = np.random.default_rng(0).normal(size=(40, 6)), np.arange(40) % 2
    np.savez("t.npz", X=x, Y=labels)
    run, own = runs / "run", "+projection._target_=own_matrix.eye"
    assert main(["train", *run.argv("data=file", "data.path=t.npz", "projection.dim=2", own)]) == 0
    del sys.modules["own_matrix"]
    np.savez("t.npz", X=x + labels[:, None], Y=labels)
    code.write_text(code.read_text() + "# edited\n")
    record = json.loads((run.folder / "sweep.json").read_text())
    record["code"]["versions"]["numpy"] = "1.0"
    (run.folder / "sweep.json").write_text(json.dumps(record))
    capsys.readouterr()
    assert main(["rerun", "run", "--out", "again", "logger=csv"]) == 0
    assert (runs.folder / "again/curves.csv").exists()
    printed = capsys.readouterr().out
    for part in (
        "its training rows have changed",
        "the code of own_matrix.eye\n",
        "was 1.0",
        "scores differ",
    ):
        assert part in printed
    for out in ("run", "run/inner"):
        assert main(["rerun", "run", "--out", out]) == 1


@pytest.mark.slow
def test_optuna_searches_by_validation_score_and_resumes(run, trained):
    pytest.importorskip("optuna")
    search = [
        o
        for o in run.argv("experiment=optuna", "hydra.sweeper.n_trials=3", "projection.dim=9")
        if "hidden" not in o
    ]
    assert main(["train", *search]) == 0
    study = table(run, "study.csv")
    assert study["trainer.lr"].between(0.01, 0.3).all()
    assert study["trainer.lr"].nunique() == 3
    assert study.best.idxmax() == study["val.log_loss.mean"].idxmin()
    config = (run / "trial=2").summary["provenance"]["config"]
    assert (config["trainer"]["lr"], config["model"]["hidden"]) == (
        study["trainer.lr"][2],
        study["model.hidden"][2],
    )
    assert main(["train", *search, "hydra.sweeper.n_trials=3"]) == 0
    assert len(trained) == 3
    with pytest.raises(InputError, match="validation rows"):
        (run / "other").train("hydra/sweeper=optuna", "trainer.lr=interval(0.1,1)")


@pytest.mark.slow
def test_optuna_outlives_a_diverged_trial_and_counts_a_repeated_one_once(run, caplog):
    pytest.importorskip("optuna")
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "trainer.lr=choice(1e30,0.1)")
    run.train(*search, "projection.dim=3", "trainer.max_epochs=4", "data.val_size=0.2")
    study = table(run, "study.csv").sort_values("trainer.lr")
    assert study[["seeds", "best"]].values.tolist() == [[1, True], [0, False]]
    assert "failed: Every member diverged" in caplog.text


@pytest.mark.parametrize(("epochs", "rising"), [(60, True), (1000, False)])
def test_elbos_that_are_still_rising_are_named(epochs, rising, runs, capsys):
    run = (runs / "run").train(
        f"trainer.max_epochs={epochs}", "model.hidden=32", "averaging.refit=false"
    )
    assert ("still rising" in capsys.readouterr().out) == rising
    assert any("still rising" in text for text in run.summary["warnings"]) == rising


@pytest.mark.slow
def test_tied_leaders_are_named_on_the_terminal_and_in_the_report(whole, tmp_path, capsys):
    noisy = (
        "projection.dim=1",
        "projection.replicate=range(12)",
        "elbo.max_samples=2",
        "averaging.refit=false",
    )
    run = type(whole)(tmp_path).train(*noisy, "trainer.max_epochs=300")
    assert not run.summary["stages"][0]["leaders_told_apart"]
    assert "tied within their error" in capsys.readouterr().out
    assert "tied within their error" in (run.folder / "report.html").read_text()
    assert not any("tied" in text for text in whole.summary["warnings"])
