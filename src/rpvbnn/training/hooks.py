"""Finds the user's hooks and Trainer arguments that an ensemble's fit never reaches.

A member's Trainer only fits, on our loaders. Testing and predicting are the saved model's work.
"""

import inspect
import re
from collections.abc import Iterator

import pytorch_lightning as pl

from rpvbnn.settings import Settings
from rpvbnn.training.lightning import build_callbacks, changed_arguments
from rpvbnn.training.module import ProjectionModule

_NEVER = {
    "the saved model does the testing and predicting": r"(^|_)(test|predict)_(?!dataloader)",
    "the rows come from `data`": r"^(train|val|test|predict)_dataloader$",
}
_WITHOUT_VALIDATION = {"there are no validation rows": r"(^|_)(validation|val)_(?!dataloader)"}
_IN_TRAINING_ONLY = r"batch_transfer$|^transfer_batch"


def unreached(module: ProjectionModule, settings: Settings, *, validated: bool) -> Iterator[str]:
    """A line for each reason."""
    names = [f"trainer.{name}" for name in changed_arguments(settings.trainer.extras)]
    names += _overridden(module, ProjectionModule)
    for callback in build_callbacks(settings):
        names += _overridden(callback, pl.Callback)

    def matching(pattern: str) -> str:
        return ", ".join(name for name in names if re.search(pattern, name.partition(".")[2]))

    for reason, pattern in (_NEVER | ({} if validated else _WITHOUT_VALIDATION)).items():
        if listed := matching(pattern):
            yield f"Not used, as {reason}: {listed}."
    if listed := matching(_IN_TRAINING_ONLY):
        yield f"Used in training, but not when the saved model predicts: {listed}."


def _overridden(part: object, base: type) -> list[str]:
    """Lightning's own callbacks have hooks for every stage, and need only some."""
    return [
        f"{type(part).__name__}.{name}"
        for name in dir(base)
        if inspect.isfunction(own := getattr(type(part), name))
        and own is not getattr(base, name)
        and not str(own.__module__).startswith("pytorch_lightning.")
    ]
