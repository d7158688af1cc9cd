"""A user's LightningDataModule in a sweep: each row is read once, and stands on one side."""

import random

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import CombinedLoader
from torch.utils import data
from torch.utils.data import DataLoader, Subset, TensorDataset

from rpvbnn import InputError
from rpvbnn.data.loading import load_data
from tests.loaders import FORMS, LOADERS, ROWS, Noisy, X, Y, rows


def read(base=pl.LightningDataModule, config=(), **hooks):
    hooks = {f"{k}_dataloader" if k in ("train", "val", "test") else k: v for k, v in hooks.items()}
    return load_data({"_target_": type("Data", (base,), hooks), **dict(config)}, 0)


def numbers(*sides):
    """The rows of X that these are, or are nearest to."""
    x = torch.tensor(np.concatenate([side.features for side in sides]))
    found = torch.cdist(x, X).argmin(1)
    assert np.concatenate([side.labels for side in sides]).tolist() == Y[found].tolist()
    return sorted(found.tolist())


@pytest.mark.parametrize("name", [*LOADERS, *FORMS])
def test_each_row_is_read_once(name):
    splits = read(train=lambda self: (LOADERS | FORMS)[name]())
    assert numbers(splits.train, splits.test) == list(range(ROWS))
    resampled = name in ("weighted", "repeated indices", "concatenated twice", "overlapping")
    assert ["counts once" in line for line in splits.warnings] == [True] * resampled


def test_a_shuffled_loaders_order_is_kept_as_sweep_folders_store_its_hash():
    splits = read(train=lambda self: LOADERS["shuffled"](), test=lambda self: held_out())
    torch.manual_seed(0)
    assert np.array_equal(splits.train.features, torch.cat([x for x, _ in LOADERS["shuffled"]()]))


def held_out(start=ROWS, stop=None):
    return DataLoader(rows(start, stop or len(X)), 7, drop_last=True)


@pytest.mark.parametrize("table", [X, (X > 0).float()], ids=["numbers", "binary"])
def test_repeated_values_are_read_once(table):
    repeated = [*range(ROWS), *range(0, ROWS, 2)]
    splits = read(train=lambda self: DataLoader(TensorDataset(table[repeated], Y[repeated]), 16))
    assert len(splits.train) + len(splits.test) == ROWS


def test_noisy_copies_stay_on_one_side():
    splits = read(train=lambda self: DataLoader(rows() + Noisy(rows(), 0.05), 16, True))
    assert not set(numbers(splits.train)) & set(numbers(splits.test))
    assert "single draw" in splits.warnings[0]


@pytest.mark.parametrize("columns", [3, 12])
def test_rows_that_coincide_are_kept(columns):
    x = (torch.rand(400, columns, generator=torch.Generator().manual_seed(0)) < 0.3).float()
    train, test = (DataLoader(TensorDataset(part, part[:, 0]), 64) for part in x.split(300))
    splits = read(train=lambda self: train, test=lambda self: test)
    assert (len(splits.train), len(splits.test), splits.warnings) == (300, 100, ())


def by_order(order, table=X):
    return [TensorDataset(table[part], Y[part]) for part in (order[:ROWS], order[ROWS:])]


SPLITS = {
    "torch": lambda: data.random_split(rows(0, len(X)), [ROWS, len(X) - ROWS]),
    "numpy": lambda: by_order(np.random.permutation(len(X))),
    "python": lambda: by_order(random.sample(range(len(X)), len(X))),
    "noise": lambda: [Noisy(part, 0.1) for part in by_order(torch.randperm(len(X)))],
}


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("where", ["setup", "loader"])
def test_a_module_that_splits_anew_gets_one_split(name, where):
    def side(at):
        return lambda self: DataLoader((self.sides if where == "setup" else SPLITS[name]())[at], 16)

    def setup(self, stage):
        self.sides = SPLITS[name]()

    splits = read(setup=setup, train=side(0), test=side(1))
    assert numbers(splits.train, splits.test) == list(range(len(X)))
    assert "splits its rows anew" in splits.warnings[-1]


@pytest.mark.parametrize("hidden_by", ["heavy noise", "few values"])
def test_a_new_split_is_found_where_copies_are_not(hidden_by):
    def setup(self, stage):
        ids = torch.arange(len(X))[:, None]
        bits = torch.cat([ids >> bit & 1 for bit in range(7)], 1).float()
        whole = Noisy(TensorDataset(X, ids), 5)
        self.sides = data.random_split(whole, [ROWS, len(X) - ROWS])
        if hidden_by == "few values":
            self.sides = [TensorDataset(bits[s.indices], ids[s.indices]) for s in self.sides]

    splits = read(
        config={"task": "regression"},
        setup=setup,
        train=lambda self: DataLoader(self.sides[0], 16),
        test=lambda self: DataLoader(self.sides[1], 16),
    )
    assert sorted([*splits.train.labels, *splits.test.labels]) == list(range(len(X)))


WHOLE = Noisy(rows(0, len(X)), 5)
GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"val": held_out, "test": held_out}, "30 rows of test_dataloader are also in val_"),
        ({"val": lambda: held_out(ROWS - 1)}, "1 of the 31 rows of val_dataloader are also in tr"),
        ({"test": lambda: DataLoader(Noisy(rows(50, 90), 0.05))}, "10 of the 40 rows of test"),
        (
            {
                "train": lambda: DataLoader(Subset(WHOLE, range(62))),
                "test": lambda: DataLoader(WHOLE, sampler=data.SubsetRandomSampler(range(60, 90))),
            },
            "2 of the 30 rows of test",
        ),
        (
            {
                "train": lambda: DataLoader(by_order(GENERATOR.permutation(len(X)))[0]),
                "test": lambda: DataLoader(by_order(GENERATOR.permutation(len(X)))[1]),
            },
            "Split the rows once",
        ),
        ({"test": lambda: [(X[ROWS:, :5], Y[ROWS:])]}, "40 and 5 features"),
        ({"train": lambda: [(X, Y, X[:, 0])]}, "weigh their rows"),
        ({"train": lambda: []}, "no training rows"),
    ],
)
def test_what_cannot_be_honoured_is_refused(hooks, message):
    hooks = {"train": LOADERS["shuffled"], **hooks}
    with pytest.raises(InputError, match=message):
        read(**{name: staticmethod(hook) for name, hook in hooks.items()})


@pytest.mark.parametrize("collect", [list, lambda pair: dict(enumerate(pair)), CombinedLoader])
def test_hooks_know_their_stage_and_loader(collect):
    def before(self, batch, dataloader_idx):
        stages = self.trainer.training, self.trainer.validating, self.trainer.testing
        return {"x": batch[0] * 0, "y": batch[1], "add": 10 * stages.index(True) + dataloader_idx}

    def transfer(self, batch, device, dataloader_idx):
        return batch["x"].to(device) + batch["add"], batch["y"]

    splits = read(
        train=lambda self: DataLoader(rows(), 16),
        val=lambda self: collect([held_out(60, 70), held_out(70, 75)]),
        test=lambda self: [held_out(75)],
        on_before_batch_transfer=before,
        transfer_batch_to_device=transfer,
        on_after_batch_transfer=lambda self, batch, index: (batch[0][:, :1] + 100, batch[1]),
    )
    got = [side.features[:, 0].tolist() for side in (splits.train, splits.validation, splits.test)]
    assert got == [[100] * 60, [110] * 10 + [111] * 5, [120] * 15]


@pytest.mark.parametrize(
    "augment",
    [
        lambda x, y: (x.add_(torch.randn_like(x)), y),
        lambda x, y: (torch.cat([x, x.flip(1)]), torch.cat([y, y])),
    ],
)
def test_a_hooks_augmentation_reaches_no_row(augment):
    splits = read(
        train=lambda self: DataLoader(rows(), 16),
        on_after_batch_transfer=lambda self, b, _: augment(*b) if self.trainer.training else b,
    )
    assert sorted([*splits.train.features[:, 0], *splits.test.features[:, 0]]) == sorted(X[:60, 0])
    assert "Not used: the augmentation" in splits.warnings[0]


@pytest.mark.parametrize("package", ["pytorch_lightning", "lightning.pytorch"])
def test_each_stage_may_build_only_its_own_rows(package):
    base = pytest.importorskip(package).LightningDataModule
    spans = {"fit": (0, 60), "validate": (60, 70), "test": (70, 90)}
    splits = read(
        base,
        setup=lambda self, stage: setattr(self, "built", {stage: held_out(*spans[stage])}),
        train=lambda self: self.built["fit"],
        val=lambda self: self.built["validate"],
        test=lambda self: self.built["test"],
    )
    sides = splits.train, splits.validation, splits.test
    assert [*map(numbers, sides)] == [list(range(*span)) for span in spans.values()]
    assert read(base, train=lambda self: held_out()).validation is None
