"""One member in your own Trainer, with stock callbacks.

python examples/own_trainer.py
"""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from rpvbnn import ProjectionModule
from rpvbnn.data import SimulationData

if __name__ == "__main__":
    data = SimulationData("simulate3", val_size=0.2, batch_size=512)
    member = ProjectionModule(features=data.features, dim=15, classes=data.classes)
    best = ModelCheckpoint("outputs/own_trainer", monitor="val/log_loss")
    trainer = pl.Trainer(
        max_epochs=40,
        callbacks=[EarlyStopping("val/log_loss", patience=10), best],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(member, data)
    print(member.final_elbo)
    trainer.test(ProjectionModule.load_from_checkpoint(best.best_model_path), data)
