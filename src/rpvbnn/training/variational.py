"""Training by the ELBO, as a LightningModule: the base of one member, and of a stack of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from rpvbnn import parts
from rpvbnn.fused.schedule import cosine, ramp
from rpvbnn.likelihoods import Likelihood
from rpvbnn.nn import kl_divergence, sampled
from rpvbnn.nn.elbo import Elbo, final_elbos
from rpvbnn.nn.linear import bayes_layers, is_sampled
from rpvbnn.nn.noise import HELD_OUT_DRAWS, PREDICTION_DRAWS
from rpvbnn.settings import ElboSettings
from rpvbnn.training.batches import Batch
from rpvbnn.training.loaders import checked, count_rows


class VariationalModule(pl.LightningModule):
    """A subclass sets the attributes below, and the `hparams` that `ProjectionModule` lists."""

    network: nn.Module
    likelihood: Likelihood
    seed: int | Tensor  # of the weights' noise; (members,) in a stack
    make_optimizer: Callable[..., torch.optim.Optimizer] | None
    make_scheduler: Callable[..., Any] | None

    def __init__(self) -> None:
        super().__init__()
        self.draws = 0  # of the weights, so far in training
        self.final_elbos: list[Elbo] = []
        self._counted: tuple[int, int] | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Logits (rows, classes): under a new draw in training mode, else at the mean weights."""
        if self.training and not is_sampled(self.network):
            with self.next_draw():
                return self.likelihood.link(self.network(self.project(x)))
        return self.likelihood.link(self.network(self.project(x)))

    def project(self, x: Tensor) -> Tensor:
        """The network's inputs (rows, dim)."""
        return x.to(next(self.network.parameters()).dtype)

    def next_draw(self) -> AbstractContextManager[None]:
        """A block in which the weights are those of the next draw of training."""
        self.draws += 1
        return sampled(self._bayesian(), self.seed, self.draws - 1)

    def log_likelihood(self, batch: Batch) -> Tensor:
        """Σ log p(y | x) over a batch of (x, y), or of (x, y, row weights)."""
        x, y, *weights = checked(batch)
        by_row = self.likelihood.log_prob(self(x), y)
        by_row = by_row.to(torch.promote_types(by_row.dtype, torch.float32))
        return (by_row * weights[0] if weights else by_row).sum(-1)

    def kl(self) -> Tensor:
        """KL(posterior ‖ prior), in nats, of the network and of any layers that a subclass adds."""
        return kl_divergence(self._bayesian())

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """kl_weight · KL − log-likelihood, with the batch standing for all training rows."""
        count, samples = len(checked(batch)[1]), self.hparams["mc_samples"]
        fits, kls = [], []
        for _ in range(samples):
            with self.next_draw():
                fits.append(self.log_likelihood(batch))
                kls.append(self.kl())
        rows = self._rows() or count
        fit = self.likelihood.pooled(torch.stack(fits) * (rows / count), rows).mean(0)
        kl = torch.stack(kls).mean(0)
        values = {"train/elbo": fit - kl, "train/log_likelihood": fit, "train/kl": kl}
        self._log_means(values, count)
        warm = float(ramp(self.progress(self.global_step), self.hparams["kl_warmup"]))
        return (warm * self.hparams["kl_weight"] * kl - fit).sum()

    def validation_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Logs `val/log_loss` and `val/accuracy`."""
        self._log_means({f"val/{k}": v for k, v in self.scores(batch).items()}, len(batch[1]))

    def test_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Logs `test/log_loss` and `test/accuracy`."""
        self._log_means({f"test/{k}": v for k, v in self.scores(batch).items()}, len(batch[1]))

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Probabilities (rows, classes), averaged over a few fixed draws of the weights."""
        x, draws = batch if isinstance(batch, Tensor) else batch[0], []
        with self.evaluating():
            for draw in range(PREDICTION_DRAWS, PREDICTION_DRAWS + HELD_OUT_DRAWS):
                with sampled(self._bayesian(), self.seed, draw):
                    draws.append(self.likelihood.predictive(self(x)))
        return torch.stack(draws).mean(0)

    def scores(self, batch: Batch) -> dict[str, Tensor]:
        """The mean scores of `predict_step` on a batch."""
        by_row = self.likelihood.row_scores(self.predict_step(checked(batch)), batch[1])
        return {name: values.mean(-1) for name, values in by_row.items()}

    def configure_optimizers(self) -> Any:
        """Adam, at a rate that falls along a cosine, unless an optimiser or scheduler was given."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        make = self.make_optimizer or torch.optim.Adam
        optimizer = parts.call(make, trained, lr=self.hparams["lr"])
        if self.make_scheduler is not None:
            return {"optimizer": optimizer, "lr_scheduler": self.make_scheduler(optimizer)}
        ratio = self.hparams["final_lr_ratio"]
        scheduler = LambdaLR(optimizer, lambda step: float(cosine(self.progress(step), ratio)))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def progress(self, step: int) -> float:
        """The share of the fit that lies before optimiser step `step`; 0 if it has no end."""
        total = self.trainer.estimated_stepping_batches if step else math.inf
        return min(step / total, 1.0) if total > 0 else 0.0

    def measure_elbos(self, batches: Iterable[Batch]) -> list[Elbo]:
        """The ELBO on the training rows, with its Monte Carlo error; one for each member."""
        settings = ElboSettings(
            tolerance=self.hparams["elbo_tolerance"], max_samples=self.hparams["elbo_max_samples"]
        )
        return final_elbos(
            lambda members, draws: self.likelihood_draws(batches, draws)[list(members)],
            self.exact_kl(),
            settings,
        )

    def likelihood_draws(self, batches: Iterable[Batch], draws: range) -> NDArray[np.float64]:
        """The log-likelihood of all training rows under each draw. Shape (members, draws)."""
        total, seen = torch.zeros((), dtype=torch.float64), 0
        with self.evaluating():
            for batch in batches:
                on_device, fits = [tensor.to(self.device) for tensor in batch], []
                for draw in draws:
                    with sampled(self._bayesian(), self.seed, draw):
                        fits.append(self.log_likelihood(on_device).reshape(-1))
                total, seen = total + torch.stack(fits, dim=1).cpu().double(), seen + len(batch[1])
        # A loader may drop its last batch, or hold one process's share of the rows.
        total = total * ((self._rows() or seen) / seen)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            total = self.trainer.strategy.reduce(total.to(self.device), reduce_op="mean")
        return self.likelihood.pooled(total, self._rows() or seen).cpu().numpy()

    def exact_kl(self) -> NDArray[np.float64]:
        """Shape (members,)."""
        with self.evaluating():
            return self.kl().reshape(-1).cpu().double().numpy()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode without gradients, after which each module gets its own mode back."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def _bayesian(self) -> nn.Module:
        """What has a posterior. The projection is frozen, whatever it is made of."""
        added = [
            module
            for name, module in self.named_children()
            if name not in ("network", "projection") and bayes_layers(module)
        ]
        return nn.ModuleList([self.network, *added]) if added else self.network

    def _log_means(self, values: dict[str, Tensor], count: int) -> None:
        means = {name: value.detach().mean() for name, value in values.items()}
        shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.log_dict(means, on_step=False, on_epoch=True, batch_size=count, sync_dist=shared)

    def _rows(self) -> int | None:
        """The number of training rows; None outside a fit."""
        if self.hparams["rows"] is not None:
            return self.hparams["rows"]
        try:
            loader: Sequence[Batch] | None = self.trainer.train_dataloader
        except RuntimeError:  # no Trainer
            return None
        if loader is not None and (self._counted is None or self._counted[0] != id(loader)):
            self._counted = id(loader), count_rows(loader)
        return None if self._counted is None else self._counted[1]
