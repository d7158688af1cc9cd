"""Wrote folder_v1/, a sweep stopped in stage 2, and the members that it ends with.

The folder stands for those that users hold: once released, it must be read, not written again.
"""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from rpvbnn.sweep.checkpoints import Checkpointer
from rpvbnn.sweep.main import train
from rpvbnn.sweep.stopping import Stopped

HERE = Path(__file__).parent
OVERRIDES = [
    *("data=simulate1", "projection.dim=2,3", "projection.families=[ternary,principal]"),
    *("model.hidden=2", "trainer.max_epochs=4", "averaging.refit_members=2"),
    *("trainer.accelerator=cpu", "logger=none"),
]


def stop_in_stage_two(self, trainer, module, *rest):
    if module.members[0].stage == 2 and module.epoch == 2:
        raise Stopped


if __name__ == "__main__":
    target = HERE / "folder_v1"
    with tempfile.TemporaryDirectory() as folder:
        argv = ["-m", *OVERRIDES, f"hydra.sweep.dir={folder}"]
        with patch.object(Checkpointer, "on_train_batch_end", stop_in_stage_two):
            try:
                train(argv)
            except Stopped:
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(folder, target, ignore=shutil.ignore_patterns("jobs", ".lock"))
        train(argv)
        shutil.copy(Path(folder) / "members.csv", HERE / "folder_v1_members.csv")
