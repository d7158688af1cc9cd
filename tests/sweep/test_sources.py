import gzip
import struct

import numpy as np
import pandas as pd
import pytest

from rpvbnn.data.loading import load_data
from rpvbnn.errors import AbsentDataError, InputError


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))
    frame = frame.assign(sex=["f", "f", "m", "m"] * 10, kind=["ill", "well"] * 20)
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame, {"name": "file", "path": tmp_path / "t.csv", "label": "kind"}


def test_the_runs_seed_draws_the_split_and_the_datas_seed_the_table():
    def rows(data):
        return pd.concat([data.train.features, data.test.features]).sort_index()

    first, resplit = (load_data({"name": "simulate4"}, seed) for seed in (0, 1))
    redrawn = load_data({"name": "simulate4", "seed": 1}, 0)
    assert (len(first.train), len(first.test)) == (210, 90)
    assert abs(first.train.labels.mean() - first.test.labels.mean()) < 0.01
    assert rows(first).equals(rows(resplit))
    assert not rows(first).equals(rows(redrawn))
    assert len({first.hash, resplit.hash, redrawn.hash}) == 3
    assert load_data({"name": "simulate4", "shuffle": True}, 0).hash == first.hash


@pytest.mark.parametrize(("column", "value"), [("a", 9.0), ("sex", "x")])
@pytest.mark.parametrize("side", ["train", "test"])
def test_the_hashes_follow_the_cells(table, side, column, value):
    frame, config = table
    before = load_data(config, 0)
    frame.loc[np.isclose(frame.b, getattr(before, side).features.b.iloc[0]), column] = value
    frame.to_csv(config["path"], index=False)
    after = load_data(config, 0)
    assert after.hash != before.hash
    assert (after.train_hash == before.train_hash) == (side == "test")


def test_the_readers_advice_names_config_keys(table):
    with pytest.raises(InputError, match=r"data\.decimal must be"):
        load_data(table[1] | {"decimal": ";"}, 0)


@pytest.mark.parametrize("name", ["file", "gli_85", "smk_187", "adni"])
def test_an_absent_table_is_told_from_a_bad_one(name, tmp_path):
    config = {"name": name, "path": tmp_path / "t.mat"}
    with pytest.raises(AbsentDataError):
        load_data(config, 0)
    config["path"].write_bytes(b"")
    with pytest.raises(InputError) as error:
        load_data(config, 0)
    assert not isinstance(error.value, AbsentDataError)


def test_images_keep_their_standard_split(tmp_path):
    config = {"name": "mnist", "root": tmp_path, "download": False}
    with pytest.raises(AbsentDataError):
        load_data(config, 0)
    for part, rows in (("train", 6), ("t10k", 4)):
        for name, shape in (("images-idx3", (rows, 2, 2)), ("labels-idx1", (rows,))):
            header = struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)
            content = gzip.compress(header + bytes(range(np.prod(shape))))
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(content)
    data = load_data(config, 0)
    assert (data.train.features.shape, len(data.test)) == ((6, 4), 4)
    assert load_data(config, 1).hash == data.hash
