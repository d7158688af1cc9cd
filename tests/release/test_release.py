"""Programs written against a release keep working, and what it stored keeps opening."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpvbnn import RPVBNNClassifier
from rpvbnn.cli import main
from tests.conftest import run_python
from tests.release import surface

RELEASE = Path(__file__).parent / "0.1.0"
RECORD = json.loads((RELEASE / "surface.json").read_text())
SWEEPS = {"paper": [], "guided": surface.GUIDED}
FAMILIES = RECORD["choices"]["projection=guided"]["projection.families"]
# The guided method has since gained candidates. Without those it must fit as it did.
AS_THEN = [
    *("preprocess.views=[raw]", "preprocess.wild=null", "weighting.isolate=false"),
    f"projection.families=[{','.join(FAMILIES)}]",
]


def test_public_names():
    old, new = RECORD["names"], surface.names()
    assert set(old["package"]) <= set(new["package"])
    assert set(old["attributes"]) <= set(new["attributes"])
    for name, parameters in old["signatures"].items():
        added = [p for p in new["signatures"][name] if p not in parameters]
        assert [p for p in new["signatures"][name] if p in parameters] == parameters
        assert all(" = " in parameter for parameter in added), "new parameters need defaults"
        positional = [p for p in parameters if "POSITIONAL" in p]
        assert new["signatures"][name][: len(positional)] == positional


def test_flags():
    now = surface.flags()
    for command, flags in RECORD["flags"].items():
        assert set(flags) <= set(now[command])


def test_config_keys_and_their_defaults():
    assert surface.config().items() >= RECORD["config"].items()


@pytest.mark.parametrize("choice", RECORD["choices"])
def test_config_choices(choice):
    old, new = dict(RECORD["choices"][choice]), surface.config(choice)
    if old.get("projection.families") == FAMILIES:
        assert set(old.pop("projection.families")) <= set(new["projection.families"])
    assert new.items() >= old.items()


def test_output_files_columns_and_keys(tmp_path):
    old, new = RECORD["outputs"], surface.outputs(tmp_path)
    assert set(old["files"]) <= set(new["files"])
    for file, columns in old["columns"].items():
        assert new["columns"][file][: len(columns)] == columns
    for result, keys in old["keys"].items():
        assert set(keys) <= set(new["keys"][result])


def train(name, folder, *more):
    place = [f"data.path={RELEASE / 'table.csv'}", f"hydra.sweep.dir={folder}"]
    assert main(["train", *surface.SWEEP, *SWEEPS[name], *place, *more, "logger=none"]) == 0


def assert_as_released(name, folder):
    surface.assert_same_members(folder, RELEASE / name)


@pytest.mark.parametrize("name", SWEEPS)
def test_a_small_sweep_has_the_same_elbos(name, tmp_path):
    train(name, tmp_path, *AS_THEN * (name == "guided"))
    assert_as_released(name, tmp_path)


@pytest.mark.parametrize("name", SWEEPS)
def test_its_model_predicts_the_same(name):
    model = RPVBNNClassifier.load(RELEASE / name / "model")
    wanted = pd.read_csv(RELEASE / name / "predictions.csv")[["p_down", "p_up"]]
    got = model.predict_proba(pd.read_csv(RELEASE / "table.csv"))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("action", ["average", "resume"])
def test_its_sweep_folder_averages_and_resumes(name, action, tmp_path):
    folder = shutil.copytree(RELEASE / name, tmp_path / "sweep")
    (folder / "members.csv").unlink()
    stage = "s2" if action == "average" else "s1"
    min(folder.glob(f"results/{stage}*")).unlink()
    if action == "average":
        assert main(["average", str(folder), f"data.path={RELEASE / 'table.csv'}"]) == 0
    else:
        train(name, folder)
    assert_as_released(name, folder)


def blocks(page, language):
    return "".join(code for kind, code in RECORD["blocks"][page] if kind == language)


@pytest.mark.parametrize("page", [page for page in RECORD["blocks"] if blocks(page, "python")])
def test_the_python_in_its_docs(page, desk):
    assert run_python(blocks(page, "python"))["model"].signal_found_


@pytest.mark.slow
def test_the_commands_in_its_docs(desk):
    """Sweeps get fewer epochs. Those that need a cluster are only composed."""
    shutil.copy("tumours.csv", "table.csv")
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/wide.yaml").write_text(blocks("configuration.md", "yaml"))
    short = ["trainer.max_epochs=3", "elbo.max_samples=2", "logger=none"]
    for name, dims in (("low", "1,2"), ("high", "3,4")):
        main(["train", "-m", f"projection.dim={dims}", f"hydra.sweep.dir=outputs/{name}", *short])
    assert main(["train", *short, "experiment=wide", "--config-dir", "mine"]) == 0
    for page in ("your-data.md", "configuration.md", "clusters.md"):
        for line in blocks(page, "bash").replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:1] == ["rpvbnn"]:
                assert main(words[1:]) == 0, line
            elif "hydra/launcher=" in line:
                keys = [word for word in words[2:] if word != "-m" and "range(" not in word]
                assert surface.config(*keys)
            elif words:
                at = words.index("--cfg") if "--cfg" in words else len(words)
                assert main(["train", *words[2:at], *short, *words[at:]]) == 0, line
