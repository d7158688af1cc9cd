import os
import time
from pathlib import Path

import pytorch_lightning as pl


class CardSpy(pl.Callback):
    """Records the cards that its job sees, and keeps them until a second job has done so."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def on_train_start(self, trainer, module):
        (self.folder / f"card-{os.getpid()}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        deadline = time.monotonic() + 60
        while len(list(self.folder.glob("card-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
