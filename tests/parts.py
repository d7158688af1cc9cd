"""A user's own parts, for tests to name by `_target_`."""

import json
from pathlib import Path

import pytorch_lightning as pl
import torch
from hydra.experimental.callback import Callback
from pytorch_lightning.loggers import Logger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rpvbnn import ProjectionModule
from rpvbnn.nn import BayesLinear, BayesMLP, Prior


class Residual(nn.Module):
    """Has weights with a posterior, weights without one, and buffers."""

    def __init__(self, inputs, outputs, hidden=4, gain=1.0):
        super().__init__()
        self.gain, self.norm = gain, nn.BatchNorm1d(inputs)
        self.deep = nn.Sequential(BayesLinear(inputs, hidden), nn.GELU(), nn.Dropout(0.1))
        self.out, self.skip = BayesLinear(hidden, outputs), nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.gain * self.out(self.deep(self.norm(x))) + self.skip(x)


class Halved(BayesMLP):
    def forward(self, x):
        return super().forward(x) / 2


class TooWide(BayesLinear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, 5)


class Laplace(Prior):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def log_prob(self, weights):
        return torch.distributions.Laplace(0.0, self.scale).log_prob(weights)


class ByShape(Prior):
    """Looks at the shape of the weights, which padding would change."""

    def kl(self, mu, sigma):
        variance = 1 / mu.numel()
        return ((mu**2 + sigma**2) / variance - 1 - (sigma**2 / variance).log()) / 2


class Learnt(Prior):
    def __init__(self):
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(()))

    def log_prob(self, weights):
        return torch.distributions.Normal(0.0, self.log_std.exp()).log_prob(weights)


def last_columns(features, dim):
    return torch.eye(features)[-dim:]


def transposed(features, dim):
    return torch.ones(features, dim + 1)


class Squashed(nn.Module):
    """The columns whose class means differ most, through a tanh."""

    def __init__(self, features, dim):
        super().__init__()
        self.register_buffer("columns", torch.arange(dim))

    def fit(self, x, y):
        gaps = (x[y == 0].mean(0) - x[y == 1].mean(0)).abs()
        self.columns = gaps.topk(len(self.columns)).indices

    def forward(self, x):
        return x[:, self.columns].tanh()


class Forgetful(Squashed):
    shift = 0

    def fit(self, x, y):
        self.shift = 1

    def forward(self, x):
        return super().forward(x) + self.shift


class Frozen(ProjectionModule):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class Doubling(ProjectionModule):
    def forward(self, x):
        return 2 * super().forward(x)


class SelfFeeding(ProjectionModule):
    def train_dataloader(self):
        return []


class AfterTest(pl.Callback):
    def on_test_end(self, trainer, module):
        pass


class Blobs(pl.LightningDataModule):
    """Three classes, told apart by the last two of 20 features."""

    def __init__(self, rows=90, test_shift=0.0):
        super().__init__()
        self.rows, self.test_shift = rows, test_shift

    def setup(self, stage):
        y = torch.arange(self.rows) % 3
        x = torch.randn(self.rows, 20)
        x[:, -2:] += 4 * nn.functional.one_hot(y)[:, :2]
        setattr(self, stage, TensorDataset(x + self.test_shift * (stage == "test"), y))

    def train_dataloader(self):
        return DataLoader(self.fit, batch_size=16, shuffle=True)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=16)


def note(path, **values):
    with Path(path).open("a") as file:
        file.write(json.dumps(values) + "\n")


def notes(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Epochs(pl.Callback):
    def __init__(self, path):
        self.path = path

    def on_train_epoch_end(self, trainer, module):
        elbo = float(trainer.callback_metrics["train/elbo"])
        note(self.path, dim=module.hparams.dim, epoch=trainer.current_epoch, elbo=elbo)
        module.log("mine", 7.0)


class Jobs(Callback):
    def __init__(self, path):
        self.path = path

    def on_job_start(self, config, **rest):
        note(self.path, hook="start", dim=config.projection.dim)

    def on_job_end(self, config, job_return, **rest):
        note(self.path, hook="end", dim=job_return.cfg.projection.dim, elbo=job_return.return_value)


class Notebook(Logger):
    name, version = "notebook", 0

    def __init__(self, path, broken=False):
        super().__init__()
        self.path, self.broken = path, broken

    def log_hyperparams(self, params):
        note(self.path, hidden=params["model.hidden"])

    def log_metrics(self, metrics, step=None):
        assert not self.broken, "out of ink"
        note(self.path, **metrics)

    def finalize(self, status):
        note(self.path, status=status)
