"""The manual's commands and code, run as a reader would type them."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from rpvbnn.cli import main
from rpvbnn.projections.families import LEARNT

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def commands(page, program):
    lines = [
        shlex.split(line, comments=True) for line in "".join(blocks(page, "bash")).splitlines()
    ]
    return [line[1:] for line in lines if line[:1] == [program]]


@pytest.mark.parametrize(
    "page", ["README.md", pytest.param("docs/your-data.md", marks=pytest.mark.slow)]
)
def test_the_table_commands(page, desk):
    for arguments in commands(page, "rpvbnn"):
        assert main(arguments) == 0
    assert len(pd.read_csv("predictions.csv")) == 4


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_blocks(page, desk):
    names, families = {}, dict(LEARNT)
    try:
        exec("\n".join(blocks(page, "python")), names)
    finally:
        LEARNT.clear()
        LEARNT.update(families)
    assert names["model"].signal_found_


def test_the_readmes_sweep(tmp_path):
    """It is also what `make run` runs."""
    (arguments,) = commands("README.md", "python")
    recipe = subprocess.check_output(["make", "--dry-run", "run"], cwd=ROOT, text=True)
    assert shlex.join(arguments) in recipe
    command = [sys.executable, ROOT / arguments[0], *arguments[1:]]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    (file,) = tmp_path.glob("outputs/*/summary.json")
    summary = json.loads(file.read_text())
    assert summary["test"]["accuracy"] >= 0.88
    assert 5 <= summary["best_dim"] <= 30
    assert file.parent.name in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for target in re.findall(r"(?:`|^)make ([a-z-]+)", text, flags=re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
