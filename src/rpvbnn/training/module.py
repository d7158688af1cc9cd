"""One member, as a LightningModule that works in anybody's Trainer."""

import warnings
from collections.abc import Callable
from dataclasses import astuple
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from rpvbnn import parts
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Categorical, Likelihood
from rpvbnn.nn import BayesMLP
from rpvbnn.nn.architecture import build_network
from rpvbnn.nn.elbo import Elbo
from rpvbnn.nn.noise import seeded
from rpvbnn.projections.layer import ProjectionLayer
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.training.hyperparameters import check_handed_on, describe, restore
from rpvbnn.training.loaders import TrainingBatches
from rpvbnn.training.variational import VariationalModule

_DEFAULT = Settings()
_PARTS = ["projection", "network", "prior", "optimizer", "scheduler", "likelihood"]


class ProjectionModule(VariationalModule):
    """A Bayes-by-backprop network on one fixed projection of the features.

    It takes batches of (x, y): features that are scaled but not yet projected, and the numbers of
    their classes. A third tensor of floats weighs the rows. It logs `train/elbo`,
    `train/log_likelihood`, `train/kl`, `val/log_loss` and `val/accuracy`, and when a fit ends it
    measures `final_elbo` and logs it as `final/elbo`.

    It uses the hooks `on_train_start`, `on_train_end`, `on_save_checkpoint` and
    `on_load_checkpoint`, so a subclass that overrides one calls `super()`.

    A checkpoint holds no code. It rebuilds the parts that come from rpvbnn or `torch.optim`; hand
    your own to `load_from_checkpoint` again, as in `network=MyNetwork`.

    Args:
        features: The width of x.
        dim: The dimension to project to.
        classes: Their number.
        projection: "ternary", "gaussian", "very_sparse" or "identity"; a matrix (dim, features); a
            module, which is frozen; or a function of (features, dim) that returns one of those.
        network: A module from `dim` inputs to the logits, or a function of (dim, outputs) that
            returns one. The default is a [`BayesMLP`][rpvbnn.nn.BayesMLP].
        prior: For every `BayesLinear` in the network.
        optimizer: A function of the parameters, such as `torch.optim.RMSprop` or a `partial` of
            it. It gets `lr` if it has that parameter free.
        scheduler: A function of the optimiser, which returns a scheduler or Lightning's dictionary
            for one. By default the rate falls along a cosine over the Trainer's steps.
        seed: Draws the projection, the initial weights and the weights' noise.
        likelihood: What the outputs mean, in place of `classes`.
        lr: The learning rate at the start.
        final_lr_ratio: The share of it that is left at the end of the cosine.
        mc_samples: Draws of the weights at each step.
        kl_weight: The KL's weight in the loss. The final ELBO counts it in full.
        kl_warmup: The share of the fit over which that weight rises from 0.
        elbo_tolerance: The final ELBO is sampled until its error, in nats, is within this.
        elbo_max_samples: The cap on those samples.
        rows: The number of training rows; by default, those of the training loader.

    Examples:
        >>> member = ProjectionModule(features=500, dim=10, classes=2)
        >>> member(torch.randn(7, 500)).shape
        torch.Size([7, 2])
    """

    def __init__(
        self,
        features: int,
        dim: int,
        classes: int = 2,
        *,
        projection: Any = "ternary",
        network: nn.Module | Callable[..., nn.Module] | None = None,
        prior: Any = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        scheduler: Callable[..., Any] | None = None,
        seed: int = _DEFAULT.seed,
        likelihood: Likelihood | None = None,
        lr: float = _DEFAULT.trainer.lr,
        final_lr_ratio: float = _DEFAULT.trainer.final_lr_ratio,
        mc_samples: int = _DEFAULT.trainer.mc_samples,
        kl_weight: float = _DEFAULT.trainer.kl_weight,
        kl_warmup: float = _DEFAULT.trainer.kl_warmup,
        elbo_tolerance: float = _DEFAULT.elbo.tolerance,
        elbo_max_samples: int = _DEFAULT.elbo.max_samples,
        rows: int | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=_PARTS)
        check_handed_on(self, ProjectionModule, locals())
        self._check_numbers()
        self.seed = int(seed) % 2**31
        self.likelihood = restore("likelihood", likelihood) or Categorical.numbered(classes)
        self.projection = ProjectionLayer(
            restore("projection", projection), features, dim, derive_seed(self.seed, "projection")
        )
        make = restore("network", network)
        self.network = build_network(
            BayesMLP if make is None else make,
            dim,
            self.likelihood.outputs,
            self.seed,
            restore("prior", prior),
        )
        self.make_optimizer = restore("optimizer", optimizer, needed_now=False)
        self.make_scheduler = restore("scheduler", scheduler, needed_now=False)
        self._check_parts()
        if type(self.likelihood) is Categorical:
            self.hparams["classes"], likelihood = len(self.likelihood.classes), None
        given = (projection, network, prior, optimizer, scheduler, likelihood)
        self._parts = dict(zip(_PARTS, map(describe, given), strict=True))
        same = network is self.network
        self._network_as_built = self._parts["network"] if same else describe(self.network)
        self.hparams.update(self._parts)

    @property
    def final_elbo(self) -> Elbo | None:
        """After a fit: its `value`, `log_likelihood`, `kl` and Monte Carlo error `se`, in nats."""
        return self.final_elbos[0] if self.final_elbos else None

    def project(self, x: Tensor) -> Tensor:
        """(rows, features) to (rows, dim)."""
        return self.projection(super().project(x))

    def on_train_start(self) -> None:
        """An earlier fit's ELBO no longer holds."""
        self.final_elbos = []

    def on_train_end(self) -> None:
        """Measures and logs the final ELBO."""
        (elbo,) = self.final_elbos = self.measure_elbos(TrainingBatches(self.trainer))
        values = {"final/elbo": elbo.value, "final/elbo_se": elbo.se}
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in values.items()})
        for logger in self.loggers:
            logger.log_metrics(values, step=self.global_step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["draws"], checkpoint["final_elbos"] = (
            self.draws,
            [*map(astuple, self.final_elbos)],
        )
        # A subclass's own `save_hyperparameters` puts the objects themselves back.
        saved = checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]
        saved.update(self._parts)
        if (stored := self.projection.as_tensors()) is not None:
            saved["projection"] = stored
        # Another activation or prior would load without complaint, as the shapes are the same.
        if parts.TARGET in (now := describe(self.network)) and now != self._network_as_built:
            saved.update(network=now, prior=None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.draws = checkpoint.get("draws", 0)
        self.final_elbos = [Elbo(*values) for values in checkpoint.get("final_elbos", ())]

    def _check_numbers(self) -> None:
        own = self.hparams
        trainer = ("lr", "final_lr_ratio", "mc_samples", "kl_weight", "kl_warmup")
        changes = {f"trainer.{name}": own[name] for name in trainer}
        changes |= {f"elbo.{name}": own[f"elbo_{name}"] for name in ("tolerance", "max_samples")}
        _DEFAULT.override(changes | {"seed": own["seed"]})
        for name, value in own.items():  # a checkpoint cannot hold NumPy's numbers
            own[name] = value.item() if getattr(value, "shape", None) == () else value
        for name, least in (("features", 1), ("dim", 1), ("classes", 2)):
            if not isinstance(own[name], Integral) or own[name] < least:
                raise InputError(f"{name} must be an integer from {least}; got {own[name]!r}.")

    def _check_parts(self) -> None:
        name, dim = type(self.network).__name__, self.hparams["dim"]
        first = next(self.network.parameters(), None)
        if first is None:
            raise InputError(f"The network {name} has no parameters to train.")
        with (
            self.evaluating(),
            seeded(0),
            parts.blaming(f"The network {name} cannot take {dim} inputs"),
        ):
            raw = self.network(first.new_zeros(3, dim))
        if not isinstance(raw, Tensor) or raw.dim() != 2 or len(raw) != 3:
            got = tuple(raw.shape) if isinstance(raw, Tensor) else type(raw).__name__
            raise InputError(f"The network {name} must give (rows, outputs); 3 rows gave {got}.")
        self.likelihood.link(raw)
        for part in ("optimizer", "scheduler"):
            if not callable(make := getattr(self, f"make_{part}") or dict):
                raise InputError(
                    f"{part} must be a class or a function; got {type(make).__name__}."
                )
        takes_lr = self.make_optimizer is None or "lr" in parts.open_parameters(self.make_optimizer)
        for key, used in (("lr", takes_lr), ("final_lr_ratio", self.make_scheduler is None)):
            if not used and self.hparams[key] != getattr(_DEFAULT.trainer, key):
                warnings.warn(
                    f"{key} has no effect with this optimizer and scheduler.", stacklevel=3
                )
