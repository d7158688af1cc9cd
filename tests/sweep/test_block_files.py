import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpvbnn.data.loading import load_data
from rpvbnn.data.splits import Source, Splits
from rpvbnn.errors import InputError
from rpvbnn.sweep.commands import average_folders
from rpvbnn.sweep.config import compose_config

RNA, PROTEIN = "+data.blocks.rna=rna.csv", "+data.blocks.protein=protein.csv"
FILE = ("data=file", "data.label=y")


@pytest.fixture(autouse=True)
def _files(run):
    ids = pd.Index([f"S{at}" for at in range(30)], name="id")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), ids, list("abcd"))
    frame[["a", "b"]].assign(y=["u", "v"] * 15).to_csv("rna.csv")
    frame[["c", "d"]][5:].assign(e=-9).to_csv("protein.csv")


def load(*overrides):
    return load_data(compose_config([*FILE, *overrides])["data"], seed=0)


def test_blocks_reach_every_split_and_the_hash():
    config = compose_config([*FILE, RNA, PROTEIN])["data"]
    assert config["blocks"]["rna"] == str(Path("rna.csv").absolute())
    data = load(RNA, PROTEIN, "+data.val_size=0.2", "data.drop=['protein=e']")
    for rows in data.train, data.validation, data.test:
        assert rows.blocks == {"protein": ("c", "d"), "rna": ("a", "b")}
    by_key = load(RNA, PROTEIN, "data.id_column={protein:id}", "data.decimal={rna:.}")
    assert by_key.hash == load(PROTEIN, RNA).hash
    others = [data.train.blocks, {"protein": ("c",), "rna": ("d", "a", "b")}, None]
    sources = [Source(replace(data.train, blocks=blocks)) for blocks in others]
    assert len({Splits.of(source, 0.3, None, 0).hash for source in sources}) == 3


def test_bad_blocks_name_their_key():
    with pytest.raises(InputError, match=r"either data\.path, or"):
        load(RNA, "data.path=rna.csv")
    with pytest.raises(InputError, match=r"Check data\.blocks\.dna"):
        load(RNA, "+data.blocks.dna=nowhere.csv")


@pytest.mark.slow
def test_a_block_may_move(run):
    overrides = (*FILE, "projection.dim=2", RNA)
    run.train(*overrides, PROTEIN)
    shutil.move("protein.csv", "moved.csv")
    average_folders([run.folder], None, ["data.blocks.protein=moved.csv"], False)
    run.train(*overrides, "+data.blocks.protein=moved.csv")
    with pytest.raises(InputError, match="the data has changed"):
        run.train(*overrides, "+data.blocks.other=moved.csv")
