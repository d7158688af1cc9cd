"""The data sets as LightningDataModules."""

from functools import cached_property
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from rpvbnn.arrays import dense
from rpvbnn.data.builtin import DataSource, Images, LabelledFile, Simulation
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import Scaler
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Likelihood
from rpvbnn.outcomes.base import Choices
from rpvbnn.settings import PreprocessSettings


class RowsDataModule(DataSource, pl.LightningDataModule):
    """Holds rows in memory. Its loaders give (x, y), scaled by the training rows.

    Args:
        test_size: The share of rows for testing, unless the set has its own.
        val_size: The share of the training rows for validation.
        split_seed: The seed of both splits, which are stratified and keep any groups whole.
        batch_size: The rows in a minibatch of the loaders; by default all rows.
        scaling: As the setting `preprocess.scaling`.
    """

    name: str

    @property
    def features(self) -> int:
        """The number of columns of x."""
        return len(self._prepared[1].measured)

    @property
    def classes(self) -> int:
        """The number of classes. y counts them from 0, in sorted order."""
        if (classes := getattr(self.likelihood, "classes", None)) is None:
            raise InputError(
                f"{self.splits.train.task} has no classes; use the likelihood instead."
            )
        return len(classes)

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that encodes y, which `ProjectionModule` takes for any task."""
        return self._prepared[0]

    def train_dataloader(self) -> Any:
        return self._loader(self.splits.train, shuffle=self.batch_size is not None)

    def val_dataloader(self) -> Any:
        return [] if self.splits.validation is None else self._loader(self.splits.validation)

    def test_dataloader(self) -> Any:
        return self._loader(self.splits.test)

    @cached_property
    def _prepared(self) -> tuple[Likelihood, Inputs, Scaler]:
        train = self.splits.train
        likelihood = train.kind.learn(train.labels, Choices()).likelihood
        inputs, x = Inputs.learn(train.features).with_limits(train.features)
        settings = PreprocessSettings(scaling=self.scaling)
        return likelihood, inputs, Scaler.learn(x, settings)

    def _loader(self, rows: Dataset, shuffle: bool = False) -> DataLoader[Any]:
        likelihood, inputs, scaler = self._prepared
        x = scaler.apply(dense(inputs.encode(rows.features)), np.float32)
        arrays = x, likelihood.encode(rows.labels)
        dataset = TensorDataset(*map(torch.from_numpy, arrays))
        return DataLoader(dataset, self.batch_size or len(rows), shuffle=shuffle)


class SimulationData(RowsDataModule, Simulation):
    """One of the paper's four simulations.

    Args:
        name: "simulate1" to "simulate4".
        seed: The seed from which the table is drawn.
        embedding: "rotated" turns the ball of the last two at random; "axes" does not.
        shuffle: Shuffles the columns after labelling.
        intrinsic_dim: The dimension of that ball; by default 10.
        noise: The deviation of the noise on every feature of the last two; by default 0.001.
        **split: As for `RowsDataModule`.

    Examples:
        >>> data = SimulationData("simulate4", val_size=0.2)
        >>> data.features, data.classes, len(data.val_dataloader().dataset)
        (500, 2, 42)
    """


class ImageData(RowsDataModule, Images):
    """MNIST or Fashion-MNIST, with its standard test images.

    Args:
        name: "mnist" or "fashion_mnist".
        root: The folder of the four IDX files.
        download: Fetch them if they are absent.
        **split: As for `RowsDataModule`.
    """


class TableData(RowsDataModule, LabelledFile):
    """A labelled table, in any format that `rpvbnn fit` reads.

    Args:
        path: The file.
        name: Which of the paper's tables it is, if any.
        blocks: In place of `path`, a file for each block's name.
        isolate: Without groups, find rows that are copies, and keep each set on one side.
        covariates: Columns that, if the table lacks them, come from its annotations or labels file.
        **options: The options for reading it, such as `label`, and those of `RowsDataModule`.
    """
