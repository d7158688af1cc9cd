"""A stack gives each member what a Trainer of its own would, or is not used."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from examples.own_network import SkipNetwork
from rpvbnn import InputError, ProjectionModule
from rpvbnn.data.dataset import Dataset
from rpvbnn.nn import BayesLinear
from rpvbnn.pipeline.fit import prepare
from rpvbnn.presets import method_settings
from rpvbnn.training import building
from rpvbnn.training.fit import Observer
from tests import parts
from tests.training.test_gate import Kinds
from tests.training.test_rounds import rising_for
from tests.training.test_runner import assert_same, at, train

DIMS = (2, 5, 9)
STOP = {"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "val/log_loss"}


def problem_with(changes):
    x = np.random.default_rng(0).normal(size=(70, 12))
    y = x[:, 3] + x[:, 7] > 0
    short = {"max_epochs": 3, "batch_size": 25, "lr": 0.05}
    small = {"trainer": short, "elbo.max_samples": 2, "model.hidden": 4}
    settings = method_settings("paper", small).override(changes)
    return prepare(Dataset(x[:50], y[:50]), settings, validation=Dataset(x[50:], y[50:]))


def stacked_and_alone(changes, monkeypatch, dims=DIMS):
    problem = problem_with(changes)
    stacked = train(problem, at(problem, *dims), observers=[kinds := Kinds()])
    assert kinds.seen == {"StackedFit"}
    monkeypatch.setattr(building, "why_not_stacked", lambda *arguments: "no")
    alone = train(problem, at(problem, *dims))
    assert_same(stacked, alone)
    for member, (result, fitted) in stacked.items():
        wanted = alone[member][0].validation["log_loss"]
        np.testing.assert_allclose(result.validation["log_loss"], wanted, rtol=1e-4)
        for name, array in fitted.posterior.others.items():
            np.testing.assert_allclose(array, alone[member][1].posterior.others[name], atol=1e-4)
    return stacked


class Normalised(nn.Module):
    """Has ordinary weights that padding widens, and running statistics."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Linear(inputs, 3, bias=False)
        self.norm = nn.BatchNorm1d(3)
        self.last = BayesLinear(3, outputs)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).tanh())


class Annealed(ProjectionModule):
    """A loss of its own, which follows the epoch, counts its steps and logs."""

    steps = 0

    def training_step(self, batch, batch_idx):
        self.steps += 1
        x, y = batch
        fit = F.cross_entropy(self(x), y, label_smoothing=0.1, reduction="sum")
        self.log("fit", fit)
        return {"loss": fit + self.current_epoch / self.steps * self.kl()}


class Penalised(ProjectionModule):
    def kl(self):
        return super().kl() + sum(p.square().sum() for p in self.parameters())

    def log_likelihood(self, batch):
        return 3 * super().log_likelihood(batch)


EXACT = {
    "network": {"model._target_": SkipNetwork},
    "loss": {"module._target_": Penalised},
    "ordinary layers": {"model._target_": Normalised},
    "norm": {"trainer.gradient_clip_val": 0.5, "optimizer._target_": "torch.optim.SGD"},
    "value": {"trainer.gradient_clip_val": 0.1, "trainer.gradient_clip_algorithm": "value"},
}


@pytest.mark.parametrize("case", EXACT)
@pytest.mark.sampled
def test_a_part_acts_in_a_stack_as_it_does_alone(case, monkeypatch):
    stacked_and_alone(EXACT[case], monkeypatch, dims=(2, 5))


def test_a_loss_keeps_its_clock_and_its_counters_over_rounds(monkeypatch):
    rising_for(monkeypatch, {2: 2, 5: 1})
    rounds = {"trainer.max_epochs": None, "trainer.round_epochs": 2}
    stacked = stacked_and_alone({"module._target_": Annealed, **rounds}, monkeypatch, dims=(2, 5))
    assert [result.curve[-1, 0] for result, _ in stacked.values()] == [2, 4]


STOPPING = {
    "trainer.max_epochs": 50,
    "trainer.lr": 0.2,
    "callbacks.stop": STOP | {"patience": 2},
    "model._target_": Normalised,
}


@pytest.mark.parametrize(
    "rule",
    [{}, pytest.param({"monitor": "train/elbo", "mode": "max"}, marks=pytest.mark.slow)],
)
def test_each_member_stops_when_it_would_alone(rule, monkeypatch):
    changes = STOPPING | {"callbacks.stop": STOP | {"patience": 2} | rule}
    ends = [result.curve[-1, 0] for result, _ in stacked_and_alone(changes, monkeypatch).values()]
    assert min(ends) < max(ends) < 50


@pytest.mark.slow
def test_a_stack_resumes_with_its_stopped_members(tmp_path):
    class Keep(Observer):
        def advance(self, fit):
            fit.trainer.save_checkpoint(tmp_path / f"{fit.epoch}.ckpt", weights_only=False)

    class Resume(Observer):
        def start(self, fit):
            fit.saved = tmp_path / f"{epoch:.0f}.ckpt"

    problem = problem_with(STOPPING)
    whole = train(problem, at(problem, *DIMS), observers=[Keep()])
    for epoch in {result.curve[-1, 0] for result, _ in whole.values()}:  # noqa: B007
        assert_same(train(problem, at(problem, *DIMS), observers=[Resume()]), whole)


def with_kl(term):
    class Member(ProjectionModule):
        def kl(self):
            return super().kl() + term(self)

    return {"module._target_": Member}


class Clamping(ProjectionModule):
    def log_likelihood(self, batch):
        return super().log_likelihood([batch[0].clamp(-9, 9), batch[1]])


class ClampingInPlace(ProjectionModule):
    def log_likelihood(self, batch):
        return super().log_likelihood([batch[0].clamp_(-9, 9), batch[1]])


class Hooked(ProjectionModule):
    def on_train_epoch_start(self):
        pass


class Unstackable(ProjectionModule):
    stackable = False


class Gated(SkipNetwork):
    """Its mean over the inputs would count the padding, once the gate has left 0."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.gate = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return super().forward(x) + self.gate.prod() * x.mean(-1, keepdim=True)


INEXACT = {
    "dimension": (with_kl(lambda m: 1.0 * (m.hparams.dim == 5)), "another loss"),
    "late": (with_kl(lambda m: (m.current_epoch > 1) * m.hparams.dim), "another loss"),
    "mean": (with_kl(lambda m: m.network.layers[0].weight_rho.mean()), "another loss"),
    "branch": (with_kl(lambda m: 1 if m.network.kl() > 0 else 0), "control flow"),
    "trainer": (with_kl(lambda m: m.trainer.is_last_batch), "is_last_batch"),
    "features": ({"module._target_": Clamping}, "changed before it is projected"),
    "in place": ({"module._target_": ClampingInPlace}, "changed before it is projected"),
    "hook": ({"module._target_": Hooked}, "Hooked.on_train_epoch_start"),
    "asked for": ({"module._target_": Unstackable}, "not stackable"),
    "gate": ({"model._target_": Gated}, "another loss"),
    "dropout": ({"model._target_": parts.Residual}, "random"),
    "monitor": ({"callbacks.stop": STOP | {"monitor": "val/other"}}, "val/other"),
}


@pytest.mark.parametrize("case", INEXACT)
@pytest.mark.sampled
def test_a_part_that_a_stack_would_change_trains_alone(case):
    changes, reason = INEXACT[case]
    problem = problem_with(changes)
    modules = [building.build_module(problem, member) for member in at(problem, *DIMS)]
    before = copy.deepcopy(modules[0].state_dict())
    assert reason in building.why_not_stacked(modules, problem)
    torch.testing.assert_close(modules[0].state_dict(), before, rtol=0, atol=0)


def test_code_that_fails_only_later_in_a_stack_names_the_cure():
    late = with_kl(lambda m: m.network.kl().item() if m.global_step == 1 else 0)
    with pytest.raises(InputError, match="stackable = False"):
        train(problem := problem_with(late), at(problem, 2, 3))
