"""Reads the loaders that a user hands to a Trainer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from rpvbnn.errors import InputError
from rpvbnn.training.batches import Batch


@dataclass(frozen=True)
class TrainingBatches:
    """Those of a Trainer's training loader, through the hooks that precede `training_step`."""

    trainer: pl.Trainer

    def __iter__(self) -> Iterator[Batch]:
        trainer: Any = self.trainer
        data = trainer.datamodule
        owner = (
            data if is_overridden("on_before_batch_transfer", data) else trainer.lightning_module
        )
        for batch in trainer.train_dataloader:
            yield trainer.strategy.batch_to_device(owner.on_before_batch_transfer(batch, 0))


def checked(batch: Any) -> Batch:
    """A third tensor of integers is more likely the rows' numbers or groups than their weights."""
    size = len(batch) if isinstance(batch, list | tuple) else 0
    if size != 2 and not (size == 3 and torch.is_tensor(batch[2]) and batch[2].is_floating_point()):
        raise InputError(
            "A batch must be (x, y), or (x, y, weights) with a float for each row. "
            "Convert other batches in on_before_batch_transfer."
        )
    return batch


def count_rows(loader: Iterable[Batch]) -> int:
    """How many training rows an epoch stands for."""
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        sampler: Any = loader.sampler
        if loader.batch_size is not None:
            whole: Any = sampler.dataset if isinstance(sampler, DistributedSampler) else sampler
            return len(whole)
    if isinstance(loader, Iterator):
        raise InputError(
            "The final ELBO reads the training rows again, which an iterator cannot give. "
            "Pass a DataLoader."
        )
    return sum(len(batch[1]) for batch in loader)
