import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpvbnn import InputError, RPVBNNClassifier
from rpvbnn.ensemble.storage import load_model, save_model

RELEASED = Path(__file__).parent / "format_1"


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


def test_saving_loses_nothing(folder, tmp_path):
    model, metadata = load_model(folder)
    save_model(model, tmp_path / "again", metadata=metadata)
    again, its_metadata = load_model(tmp_path / "again")
    assert (its_metadata, again.settings) == (metadata, model.settings)
    assert again.findings.members.equals(model.findings.members)
    name = "arrays.safetensors"
    assert (tmp_path / "again" / name).read_bytes() == (folder / name).read_bytes()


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
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        save_model(model, folder, overwrite=True)
    assert load_model(folder)[1] == {"second": True}
