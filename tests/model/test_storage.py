import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from rpvbnn import InputError, RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival
from rpvbnn.model.storage import load_model, save_model

RELEASED = Path(__file__).parent / "format_1"
FOOTER = "<footer>Written by rpvbnn 0.1.0.</footer>"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED / "guided", tmp_path / "model")


@pytest.mark.parametrize("name", ["guided", "ternary", "gaussian", "very_sparse"])
def test_a_version_1_model_predicts_what_it_did(name):
    """These files were written by release 0.1.0. Never regenerate them."""
    model, rows = RPVBNNClassifier.load(RELEASED / name), pd.read_csv(RELEASED / "rows.csv")
    expected = json.loads((RELEASED / "expected.json").read_text())[name]
    assert model.classes_.tolist() == expected["classes"]
    np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=1e-8)
    assert model.predict_set(rows).tolist() == expected["sets"]


def answers_of_version_2(folder):
    rows = pd.read_csv(folder / "rows.csv")
    classes = RPVBNNClassifier.load(folder / "classes")
    number = RPVBNNRegressor.load(folder / "number")
    survival = RPVBNNSurvival.load(folder / "survival")
    return {
        "panel": classes.panel_,
        "probabilities": classes.predict_proba(rows),
        "aligned": classes.predict_proba(rows, batches=["new"] * len(rows)),
        "calls": classes.predict(rows),
        "sets": classes.predict_set(rows),
        "flags": number.flag_unusual(rows).reason,
        "numbers": number.predict(rows),
        "intervals": number.predict_interval(rows[2:]),
        "risks": survival.predict(rows),
        "risk groups": survival.predict_risk_group(rows),
        "curves": survival.predict_survival(rows, [5, 20]),
    }


def answers_of_version_3(folder):
    rows = pd.read_csv(folder / "rows.csv")
    classes = RPVBNNClassifier.load(folder / "classes")
    number = RPVBNNRegressor.load(folder / "number")
    return {
        "probabilities": classes.predict_proba(rows),
        "aligned": classes.predict_proba(rows, batches=["new"] * len(rows)),
        "null_elbo": classes.null_elbo_,
        "dimension": [classes.best_dim_, *classes.dim_interval_, classes.model_dim_],
        "intervals": number.predict_interval(rows),
        **answers_on_blocks(RPVBNNClassifier.load(folder / "blocks"), rows),
        **answers_of_a_panel(folder / "panel", rows),
    }


def answers_of_a_panel(folder, rows):
    model, stored = RPVBNNClassifier.load(folder), load_model(folder)[0]
    return {
        "by_equation": model.predict_proba(rows),
        "coefficients": model.equation_.coefficient.dropna(),
        "by_lasso": stored.comparators["lasso"].predictive(rows.to_numpy()),
    }


def answers_on_blocks(model, rows):
    return {
        "on_blocks": model.predict_proba(rows),
        "on_one_block": model.predict_set(rows[["g0", "g1", "g2"]]),
        "block_scores": model.block_scores_.to_numpy(),
    }


@pytest.mark.filterwarnings("ignore:This model aligns a batch as if")
@pytest.mark.parametrize(
    ("version", "answer"), [(2, answers_of_version_2), (3, answers_of_version_3)]
)
def test_a_model_of_a_later_version_predicts_what_it_did(version, answer):
    """These files were written with their formats. Never regenerate them."""
    folder = RELEASED.with_name(f"format_{version}")
    answers = answer(folder)
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if np.asarray(expected).dtype == float:
            np.testing.assert_allclose(answers[name], expected, atol=1e-6, err_msg=name)
        else:
            assert np.asarray(answers[name]).tolist() == expected, name


def test_saving_loses_nothing(folder, tmp_path):
    model, metadata = load_model(folder)
    save_model(model, tmp_path / "again", metadata=metadata)
    again, its_metadata = load_model(tmp_path / "again")
    assert (its_metadata, again.settings) == (metadata, model.settings)
    assert again.findings.members.equals(model.findings.members)
    assert not again.outcome.sets_by_class
    new = load_file(tmp_path / "again" / "arrays.safetensors")
    for name, array in load_file(folder / "arrays.safetensors").items():
        np.testing.assert_array_equal(new[name], array, strict=True)


@pytest.mark.parametrize("name", ["model.json", "arrays.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"[]",
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"8", b"7"),
    ],
)
def test_damage_is_noticed(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        load_model(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade rpvbnn"):
        load_model(folder)


def test_a_runs_folder_points_to_its_model(folder):
    with pytest.raises(InputError, match=r"Did you mean .*model"):
        load_model(folder.parent)


def test_nothing_is_overwritten_unasked(folder):
    model, _ = load_model(folder)
    with pytest.raises(InputError, match="--overwrite"):
        save_model(model, folder)
    save_model(model, folder, overwrite=True, metadata={"second": True})
    assert load_model(folder)[1] == {"second": True}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["model.json", "arrays.safetensors", "report.html"])
def test_another_programs_file_is_never_replaced(folder, tmp_path, name):
    (other := tmp_path / "other").mkdir()
    (other / name).write_text('{"format": "layers-model"}')
    before = contents(other)
    with pytest.raises(InputError, match=f"{name} is no part of a model"):
        save_model(load_model(folder)[0], other, overwrite=True, report="ours")
    assert contents(other) == before


def test_only_the_models_own_report_goes_with_it(folder):
    model, report = load_model(folder)[0], folder / "report.html"
    report.write_text(FOOTER)
    save_model(model, folder, overwrite=True, report="second" + FOOTER)
    assert report.read_text() == "second" + FOOTER
    save_model(model, folder, overwrite=True, metadata={"third": True})
    assert not report.exists()
    report.write_text("mine")
    with pytest.raises(InputError, match=r"report\.html is no part"):
        save_model(model, folder, overwrite=True, report="third")
    save_model(model, folder, overwrite=True)
    assert report.read_text() == "mine"


def test_the_folder_its_parent_and_other_files_are_untouched(folder, monkeypatch):
    others = {".DS_Store": b"1", "notes.txt": b"2", ".notes.txt.0123456789ab.tmp": b"3"}
    for name, content in others.items():
        (folder / name).write_bytes(content)
    (folder / "lost+found").mkdir()
    (folder / "arrays.safetensors").chmod(0o600)
    folder.chmod(0o700)
    os.utime(folder.parent, (0, 0))
    before = folder.stat()
    monkeypatch.chdir(folder)
    save_model(load_model(folder)[0], Path(), overwrite=True, metadata={"second": True})
    assert load_model(Path())[1] == {"second": True}
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert folder.parent.stat().st_mtime == 0
    assert (folder / "arrays.safetensors").stat().st_mode & 0o777 == 0o600
    (folder / "lost+found").rmdir()
    assert contents(folder).items() >= others.items()


def killed(save, step):
    """Run `save` in a child that is killed at its nth call to the file system. True if it was."""
    if not (child := os.fork()):
        calls = itertools.count()

        def watch(event, arguments):
            if event.startswith(("open", "os.")) and event != "os.kill" and next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        try:
            save()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_a_save_killed_at_any_step_leaves_the_old_model_or_the_new(tmp_path):
    """Each kill is followed by a second, at a seeded step, in the folder that it left."""
    names = ["ternary", "gaussian", "very_sparse"]
    models = {name: load_model(RELEASED / name)[0] for name in names}
    arrays = {name: (RELEASED / name / "arrays.safetensors").read_bytes() for name in names}
    folder, rng, seen = tmp_path / "model", np.random.default_rng(0), set()

    def save(name):
        metadata, report = {"name": name}, name + FOOTER
        save_model(models[name], folder, overwrite=True, metadata=metadata, report=report)

    def survivor():
        name, report = load_model(folder)[1]["name"], folder / "report.html"
        assert arrays[name] in contents(folder).values()
        assert not report.exists() or report.read_text() == name + FOOTER
        return name

    for step in itertools.count():
        save("ternary")
        assert sorted(contents(folder)) == ["arrays.safetensors", "model.json", "report.html"]
        if not killed(lambda: save("gaussian"), step):
            break
        seen.add(first := survivor())
        killed(lambda: save("very_sparse"), rng.integers(40))
        assert survivor() in (first, "very_sparse")
    assert seen == {"ternary", "gaussian"}


@pytest.mark.parametrize("failing", range(3))
def test_a_full_disk_leaves_the_folder_as_it_was(folder, monkeypatch, failing):
    save_model(load_model(folder)[0], folder, overwrite=True, report=FOOTER)
    before, calls = contents(folder), itertools.count()

    def fsync(descriptor):
        if next(calls) == failing:
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        save_model(load_model(RELEASED / "ternary")[0], folder, overwrite=True, report="new")
    assert contents(folder) == before
