"""What a program can depend on, read off the code that is installed.

Run on a release, this writes its record:  python tests/release/surface.py CHECKOUT FOLDER
A record stands for programs and files that users hold, so it is never written again.
"""

import contextlib
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rpvbnn
from rpvbnn.cli import main

COMMANDS = ("inspect", "fit", "predict", "evaluate", "average")
SWEEP = [
    *("-m", "projection.dim=2,5,9", "model.hidden=4", "trainer.max_epochs=30"),
    *("averaging.refit_members=2", "trainer.accelerator=cpu", "data=file", "data.label=kind"),
]
GUIDED = ["method=guided", "trainer.batch_size=16", "weighting.folds=2", "trainer.max_epochs=5"]


def assert_same_members(folder, released):
    """A pilot's last eigenvectors turn with rounding, so the release itself scores their held-out
    rows a little differently on each processor. Their ELBOs must still agree."""
    old, new = (pd.read_csv(f / "members.csv") for f in (released, folder))
    new, scores = new[old.columns], ["weight", "held_out_loss"]
    turning = (old.family == "principal_rotation") & (old.dim == 9)
    same = partial(pd.testing.assert_frame_equal, rtol=1e-3, atol=1e-4)
    same(new[~turning], old[~turning])
    same(new.drop(columns=scores), old.drop(columns=scores))
    same(new[scores], old[scores], rtol=3e-2)


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        assert main([*map(str, arguments)]) == 0
    return text.getvalue()


def leaves(value, prefix=""):
    if not isinstance(value, dict):
        return {prefix[:-1]: value}
    return {k: v for key in value for k, v in leaves(value[key], f"{prefix}{key}.").items()}


def write_table(path):
    x = np.random.default_rng(0).normal(size=(60, 12)).round(3)
    table = pd.DataFrame(x).add_prefix("g").assign(kind=np.where(x[:, 3] > x[:, 7], "up", "down"))
    table.to_csv(path, index=False)


def names():
    estimator = rpvbnn.RPVBNNClassifier
    fitted = estimator(max_epochs=1).fit([[0], [1]], [0, 1])
    ours = [kind for kind in estimator.__mro__ if kind.__module__.startswith("rpvbnn")]
    methods = [n for kind in ours for n in vars(kind) if n == "__init__" or n[0] != "_"]
    return {
        "package": rpvbnn.__all__,
        "attributes": [name for name in vars(fitted) if name[0] != "_"],
        "signatures": {
            name: [
                re.sub(r": .*?(?= = |$)", "", str(parameter)) + f" ({parameter.kind.name})"
                for parameter in inspect.signature(getattr(estimator, name)).parameters.values()
            ]
            for name in methods
            if not name.startswith("set_")
        },
    }


def flags():
    return {c: sorted(set(re.findall(r"--[a-z-]+\w", printed(c, "--help")))) for c in COMMANDS}


def config(*overrides):
    import yaml

    return leaves(yaml.safe_load(printed("train", *overrides, "--cfg", "job", "--resolve")))


def outputs(folder):
    """The columns of each CSV file and the keys of each JSON result, from runs in `folder`."""
    table, label = folder / "table.csv", ("--label", "kind")
    quick = ("--set", "trainer.max_epochs=2", "--set", "projection.families=[principal]")
    write_table(table)
    printed("fit", table, *label, *quick, "--out", folder / "model", "--ranking", folder / "r.csv")
    printed("predict", folder / "model", table, "--out", folder / "predictions.csv")
    compare = ("--splits", 2, "--baselines", "ridge", "--out", folder / "evaluation", "--json")
    evaluated = printed("evaluate", table, *label, *quick, *compare)
    place = (f"data.path={table}", f"hydra.sweep.dir={folder / 'sweep'}")
    printed("train", *SWEEP, *place, "seed=0,1", "logger=csv")
    results = {
        "inspect": printed("inspect", table, *label, "--json"),
        "evaluate": evaluated,
        "summary": (folder / "sweep/seed=0/summary.json").read_text(),
    }
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.*"))
    files = [path for path in files if not {"results", ".lock"} & set(path.parts)]
    return {
        "files": [path.as_posix() for path in files],
        "columns": {
            path.as_posix(): pd.read_csv(folder / path).columns.tolist()
            for path in files
            if path.suffix == ".csv"
        },
        "keys": {name: sorted(leaves(json.loads(text))) for name, text in results.items()},
    }


def record(checkout, target):
    choices = [
        f"{path.parent.name}={path.stem}"
        for path in sorted(checkout.glob("conf/*/*.yaml"))
        if path.parent.name != "cluster"
    ]
    default = config()
    changes = {c: {k: v for k, v in config(c).items() if default.get(k, ...) != v} for c in choices}
    blocks = {
        page.name: re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), flags=re.M | re.S)
        for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    }
    with tempfile.TemporaryDirectory() as folder:
        found = {"names": names(), "flags": flags(), "outputs": outputs(Path(folder))}
    found |= {"config": default, "choices": changes, "blocks": blocks}
    target.mkdir(parents=True)
    (target / "surface.json").write_text(json.dumps(found, indent=1) + "\n")

    # A folder records its data's absolute path, so the sweeps run in a place that says nothing.
    os.chdir(tempfile.mkdtemp())
    write_table("table.csv")
    for name, changed in (("paper", []), ("guided", GUIDED)):
        argv = [*SWEEP, *changed, "data.path=table.csv", "logger=none", f"hydra.sweep.dir={name}"]
        subprocess.run([sys.executable, checkout / "train.py", *argv], check=True)
        text = printed("predict", f"{name}/model", "table.csv")
        Path(name, "predictions.csv").write_text(text)
        drawn = shutil.ignore_patterns(".lock", "*.html", "*.png", "summary.json")
        shutil.copytree(name, target / name, ignore=drawn)
    shutil.copy("table.csv", target)


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
