"""Programs written against the latest release keep working, and give the same results."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import rpvbnn
from rpvbnn.cli import main
from rpvbnn.projections.families import LEARNT
from tests.conftest import run_python
from tests.release import surface

RELEASE = Path(__file__).parent / "dc074db"
RECORD = json.loads((RELEASE / "surface.json").read_text())
SWEEPS = surface.STORED | {"every_family": surface.EVERY_FAMILY}
# The defaults that the changelog lists as changed, with the keys that now hold their values.
MOVED = {"trainer.max_epochs": "trainer.round_epochs"}
# What the changelog lists as added to a default that is a list of several.
ADDED = {"preprocess.views": ["gaps"]}
REMOVED = {"projection.families": {"principal", "linear"}}
# The changelog's steps that keep a sweep's results.
UPGRADE_STEPS = {"paper": ["method=paper"], "batches": ["weighting.cohort_correlation=0"]}
FAMILIES = RECORD["choices"]["method=guided"]["projection.families"]
UPGRADE_STEPS["every_family"] = [f"projection.families=[{','.join(FAMILIES)}]"]


def assert_keeps(new, old):
    for key, value in old.items():
        value = value + ADDED[key] if key in ADDED and len(value) > 1 else value
        if key in REMOVED and len(value) > 1:
            value = [one for one in value if one not in REMOVED[key]]
        assert new[MOVED[key] if key in MOVED and new[key] is None else key] == value, key


def test_public_names():
    assert set(RECORD["package"]) <= set(rpvbnn.__all__)
    now = surface.attributes()
    for estimator, names in RECORD["attributes"].items():
        assert set(names) <= set(now[estimator])


def test_the_signatures_in_its_api_reference():
    for name, old in RECORD["signatures"].items():
        new = surface.parameters(name)
        assert set(old) <= set(new), name
        assert all(" = " in p for p in new if p not in old), f"{name}: give new ones a default"
        positional = [p for p in old if "POSITIONAL" in p]
        assert new[: len(positional)] == positional, name


def test_flags():
    now = surface.flags()
    for command, flags in RECORD["flags"].items():
        assert set(flags) <= set(now[command])


def test_config_keys_and_their_defaults():
    assert_keeps(surface.config(), RECORD["config"])


# A choice that needs another beside it printed no config.
@pytest.mark.parametrize("choice", [c for c, own in RECORD["choices"].items() if "" not in own])
@pytest.mark.sampled
def test_config_choices(choice):
    assert_keeps(surface.config(choice), RECORD["choices"][choice])


def test_output_files_columns_and_keys(tmp_path):
    old, new = RECORD["outputs"], surface.outputs(tmp_path)
    assert set(old["files"]) <= set(new["files"])
    for file, columns in old["columns"].items():
        assert new["columns"][file][: len(columns)] == columns
    for result, keys in old["keys"].items():
        assert set(keys) <= set(new["keys"][result])


@pytest.mark.parametrize("name", SWEEPS)
def test_a_small_sweep_has_the_same_elbos(name, tmp_path, undrawn, monkeypatch):
    monkeypatch.setitem(LEARNT, "lasso", replace(LEARNT["lasso"], every_view=True))
    place = [f"data.path={RELEASE / 'table.csv'}", f"hydra.sweep.dir={tmp_path}"]
    steps = UPGRADE_STEPS.get(name, [])
    assert main(["train", *surface.SWEEP, *SWEEPS[name], *steps, *place, "logger=none"]) == 0
    surface.assert_same_members(tmp_path, RELEASE / name)


def blocks(page, language):
    return "".join(code for kind, code in RECORD["blocks"][page] if kind == language)


def command_lines(page):
    lines = blocks(page, "bash").replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in RECORD["blocks"] if blocks(page, "python")])
def test_the_python_in_its_docs(page, desk):
    assert run_python(blocks(page, "python"))["model"].signal_found_


SHORT = ["trainer.max_epochs=3", "elbo.max_samples=2", "averaging.refit_members=2", "logger=none"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in RECORD["blocks"]
        if any(words[:1] in (["rpvbnn"], ["python"]) for words in command_lines(page))
    ],
)
def test_the_commands_in_its_docs(page, desk):
    """Sweeps get fewer epochs and trials. Those that need a cluster are only composed."""
    shutil.copy("tumours.csv", "table.csv")
    if "outputs/low" in blocks(page, "bash"):
        for name, dims in (("low", "1,2"), ("high", "3,4")):
            main(
                ["train", "-m", f"projection.dim={dims}", f"hydra.sweep.dir=outputs/{name}", *SHORT]
            )
    for words in command_lines(page):
        line = shlex.join(words)
        if words[:1] == ["rpvbnn"]:
            assert main(words[1:]) == 0, line
        elif "hydra/launcher=" in line:
            keys = [word for word in words[2:] if word != "-m" and "range(" not in word]
            assert surface.config(*keys)
        elif words[:1] == ["python"]:
            short = SHORT + ["hydra.sweeper.n_trials=2"] * ("optuna" in line)
            at = words.index("--cfg") if "--cfg" in words else len(words)
            assert main(["train", *words[2:at], *short, *words[at:]]) == 0, line


@pytest.mark.slow
def test_the_experiment_file_in_its_docs(desk):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/wide.yaml").write_text(blocks("configuration.md", "yaml"))
    assert main(["train", *SHORT, "experiment=wide", "--config-dir", "mine"]) == 0
