"""Runs Lightning's Trainer quietly, and so that a signal stops the program with an error."""

import inspect
import logging
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment
from pytorch_lightning.trainer import trainer as trainer_module
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.seed import isolate_rng
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from rpvbnn import parts, signals
from rpvbnn.errors import InputError
from rpvbnn.namespaces import native
from rpvbnn.settings import Settings, no_such_setting
from rpvbnn.training.fit import FitLogger

_ONE_DEVICE = "A member trains on one device; hydra/launcher spreads the members over several."
# Trainer arguments that a sweep sets itself, with the values that change nothing.
_RESERVED: dict[str, tuple[tuple[Any, ...], str]] = {
    "devices": ((1, "auto"), _ONE_DEVICE),
    "num_nodes": ((1,), _ONE_DEVICE),
    "strategy": (("auto",), _ONE_DEVICE),
    "logger": ((), "Choose it with logger=NAME or logger._target_."),
    "callbacks": ((), "Add each with +callbacks.NAME._target_=CLASS."),
}
_SWITCHES = {
    "enable_checkpointing": stock.Checkpoint,
    "enable_progress_bar": stock.ProgressBar,
    "enable_model_summary": stock.ModelSummary,
}
# A member's Trainer has these already, so naming them need not slow a fit.
_NO_CHANGE: dict[str, tuple[Any, ...]] = {
    **{name: values for name, (values, _) in _RESERVED.items()},
    **dict.fromkeys(_SWITCHES, (False,)),
    "num_sanity_val_steps": (0,),
    "precision": (32, "32", "32-true"),
}
_TIPS = ".*(LeafSpec|will run with no optimizer|GPU available|exists and is not)"
_BANNERS = (
    "pytorch_lightning.utilities.rank_zero",
    "lightning_fabric.utilities.rank_zero",
    "lightning.pytorch.utilities.rank_zero",  # which takes them over once it is imported
    "pytorch_lightning.accelerators.cuda",
    "pytorch_lightning.trainer.connectors.signal_connector",
)


def changed_arguments(extras: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the user's Trainer arguments that differ from what it has anyway."""
    known = inspect.signature(pl.Trainer).parameters if extras else {}

    def changes(name: str, value: Any) -> bool:
        # By type too, as a limit of 1 is one minibatch and 1.0 is all.
        same = _NO_CHANGE.get(name, (known[name].default,)) if name in known else ()
        return not any(type(value) is type(one) and value == one for one in same)

    return {name: value for name, value in extras.items() if changes(name, value)}


def build_callbacks(settings: Settings) -> list[pl.Callback]:
    """Build the user's callbacks. Each Trainer needs new ones, as they hold its state."""
    built = []
    for name, spec in settings.callbacks.items():
        if spec is None:
            continue
        if not isinstance(spec, Mapping):
            raise InputError(f"Name each callback: +callbacks.NAME.{parts.TARGET}=CLASS.")
        built.append(parts.build(f"callbacks.{name}", spec))
        if not issubclass(kind := native(built[-1].__class__), pl.Callback):
            raise InputError(f"callbacks.{name} must be a pytorch_lightning.Callback.")
        built[-1].__class__ = kind  # if a function has built it
    return built


class _Forwarding(Logger):
    """Passes a Trainer's metrics to the logger of its fit."""

    # Lightning puts a member's own files, such as ModelCheckpoint's, in save_dir/name/version.
    save_dir = version = log_dir = ""
    name = "lightning"

    def __init__(self, logger: FitLogger) -> None:
        super().__init__()
        self.save_dir = str(logger.folder)
        self.version = logger.member
        self.log_dir = str(logger.folder / self.name / self.version)
        self._logger = logger

    @property
    def experiment(self) -> NoReturn:
        raise AttributeError(
            "In a sweep, the loggers live in another thread or process, and get only numbers. "
            "Use self.log, or write files to trainer.logger.log_dir"
        )

    def log_hyperparams(self, *arguments: Any, **more: Any) -> None:
        """The trackers log the run's whole config instead."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._logger.log_metrics(metrics)


def trainer_for(
    device: torch.device,
    epochs: int,
    callbacks: Sequence[pl.Callback],
    extras: Mapping[str, Any] | None = None,
    logger: FitLogger | None = None,
) -> pl.Trainer:
    """Build the Trainer of one fit. `extras` are the user's own arguments for it."""
    arguments = _checked(extras or {})
    plugins = arguments.pop("plugins", None) or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    # Lightning's own SLURM handling would fight submitit's.
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins.append(LightningEnvironment())
    ours = {key: any(isinstance(c, kind) for c in callbacks) for key, kind in _SWITCHES.items()}
    if arguments.get("barebones"):
        logger = None
    with parts.blaming("The Trainer refuses its arguments"):
        return pl.Trainer(
            **{**ours, "num_sanity_val_steps": 0, **arguments},
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index],
            max_epochs=epochs,
            callbacks=[_KeepSigterm(), *[_SpareCuda()] * (device.type == "cpu"), *callbacks],
            logger=False if logger is None else _Forwarding(logger),
            plugins=plugins,
        )


def run_trainer(
    trainer: pl.Trainer, module: pl.LightningModule, *loaders: Any, **more: Any
) -> None:
    """Fit, and raise on a signal. Lightning itself would exit on Ctrl-C and ignore later ones."""
    try:
        with signals.raised_at_once(), _sparing_cuda(trainer):
            trainer.fit(module, *loaders, **more)
    except SIGTERMException:
        raise signals.Stopped from None
    except MisconfigurationException as error:
        raise InputError(
            f"Lightning refuses these settings ({parts.first_line(error)})."
        ) from error
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def quiet() -> Iterator[None]:
    """Silences Lightning's banners and tips, which every member would repeat, but not callbacks."""
    loggers = [logging.getLogger(name) for name in _BANNERS]

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or Path(record.pathname).parent.name == "callbacks"

    try:
        for logger in loggers:
            logger.addFilter(is_wanted)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", message=_TIPS)
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_wanted)


@contextmanager
def _sparing_cuda(trainer: pl.Trainer) -> Iterator[None]:
    """Stop Lightning from saving the GPUs' random state in a CPU fit, which initialises CUDA."""
    if trainer.strategy.root_device.type == "cpu":
        vars(trainer_module)["isolate_rng"] = partial(isolate_rng, include_cuda=False)
    try:
        yield
    finally:
        vars(trainer_module)["isolate_rng"] = isolate_rng


class _SpareCuda(pl.Callback):
    """Stops optimisers from checking for a CUDA graph in a CPU fit, which initialises CUDA."""

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        for optimizer in trainer.optimizers:
            vars(optimizer)["_accelerator_graph_capture_health_check"] = lambda: None


class _KeepSigterm(pl.Callback):
    """Restores our SIGTERM handler. Lightning's would stop in mid-epoch and exit with status 0."""

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)  # before Lightning replaces it

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        signals.install({signal.SIGTERM: self._handler})


def _checked(extras: Mapping[str, Any]) -> dict[str, Any]:
    known = list(inspect.signature(pl.Trainer).parameters) if extras else []
    for name, value in extras.items():
        if name not in known:
            raise InputError(no_such_setting(f"trainer.{name}", *(f"trainer.{k}" for k in known)))
        if name in _RESERVED and value not in _RESERVED[name][0]:
            raise InputError(f"trainer.{name} cannot be set. {_RESERVED[name][1]}")
    free = {name: value for name, value in extras.items() if name not in _RESERVED}
    return parts.factory("trainer", {parts.TARGET: dict, **free})()
