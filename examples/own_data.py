"""Your own data: any LightningDataModule whose loaders give (x, y).

python train.py -m projection.dim=10,20 +data._target_=examples.own_data.BreastCancer
"""

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_breast_cancer
from torch.utils.data import DataLoader, TensorDataset


class BreastCancer(pl.LightningDataModule):
    """The Wisconsin table that scikit-learn ships. It has no test loader, so rows are set aside."""

    def setup(self, stage: str) -> None:
        x, y = load_breast_cancer(return_X_y=True)
        self.rows = TensorDataset(torch.tensor(x), torch.tensor(y))

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.rows, batch_size=64)
