"""The package as installed outside a checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("rpvbnn-*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_train_fit_and_predict(source, tmp_path):
    def run(program, *arguments):
        return subprocess.check_output([bin_folder / program, *arguments], cwd=tmp_path, text=True)

    venv.create(tmp_path / "env")
    bin_folder = tmp_path / "env" / "bin"
    install = [*PIP, "--python", bin_folder / "python", "install", "--no-deps", source(tmp_path)]
    subprocess.run(install, check=True)
    # Borrow the dependencies, which are gigabytes. This does not bring the checkout along.
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run("python", "-c", "import rpvbnn; print(rpvbnn.__file__)")

    sweep = ["projection.dim=range(1,4)", "trainer.max_epochs=20", "hydra.sweep.dir=sweep"]
    run("rpvbnn", "train", "-m", *sweep, "logger=none")
    assert json.loads((tmp_path / "sweep" / "summary.json").read_text())["best_dim"] in (1, 2, 3)

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=list("abcde"))
    labels = np.where(table.a > 0, "up", "down")
    table.assign(kind=labels).to_csv(tmp_path / "table.csv", index=False)
    run("rpvbnn", "fit", "table.csv", "--label", "kind", "--out", "model")
    run("rpvbnn", "predict", "model", "table.csv", "--out", "out.csv")
    assert (pd.read_csv(tmp_path / "out.csv").prediction == labels).mean() > 0.9
