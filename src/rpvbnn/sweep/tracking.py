"""Records a group's run with the chosen logger, after its files are safe on disk."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from rpvbnn.atomic import write_file
from rpvbnn.errors import InputError
from rpvbnn.sweep.config import Config

if TYPE_CHECKING:
    from rpvbnn.ensemble.model import Ensemble

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 30
_MEMBER_COLUMNS = ["stage", "family", "dim", "replicate", "fold"]


def check_logger(logger: Mapping[str, Any]) -> None:
    if logger.get("name") not in ("wandb", "csv", "none"):
        raise InputError(f"logger must be wandb, csv or none; got {logger.get('name')!r}.")
    if logger["name"] == "wandb" and logger["mode"] not in ("offline", "online"):
        raise InputError(f"logger.mode must be offline or online; got {logger['mode']!r}.")


def record(folder: Path, config: Config, model: "Ensemble", summary: Mapping[str, Any]) -> None:
    from rpvbnn.sweep.outputs import headline

    if config["logger"]["name"] == "csv":
        write_file(folder / "curves.csv", _curves(model).to_csv(index=False))
        write_file(folder / "metrics.csv", pd.DataFrame([headline(summary)]).to_csv(index=False))
    elif config["logger"]["name"] == "wandb":
        with _never_fatal(), _wandb_run(folder, config) as run:
            _log_model(run, folder, model)
            run.summary.update(headline(summary))


def record_failure(folder: Path, config: Config, error: BaseException) -> None:
    if config["logger"]["name"] == "wandb":
        with _never_fatal(), _wandb_run(folder, config, exit_code=1) as run:
            run.summary.update({"complete": False, "error": str(error) or type(error).__name__})


def _curves(model: "Ensemble") -> pd.DataFrame:
    """A row for each member and point of its training curve."""
    members, curves = model.findings.members, model.findings.curves
    member, point = np.nonzero(np.isfinite(curves[..., 0]))
    table = members[_MEMBER_COLUMNS].iloc[member].reset_index(drop=True)
    epoch, log_likelihood, kl = curves[member, point].T
    return table.assign(
        epoch=epoch.astype(int), log_likelihood=log_likelihood, kl=kl, elbo=log_likelihood - kl
    )


def _log_model(run: Any, folder: Path, model: "Ensemble") -> None:
    import wandb

    curves = _curves(model)
    means = curves[np.isfinite(curves.elbo)].groupby(["stage", "epoch"])
    for (stage, epoch), row in means[["log_likelihood", "kl", "elbo"]].mean().iterrows():
        run.log({"epoch": epoch, **row.add_prefix(f"stage{stage}/")})
    members = model.findings.members
    cells = members.astype(object).where(members.notna(), None)
    table = wandb.Table(columns=members.columns.tolist(), data=cells.to_numpy().tolist())
    run.log({"members": table, "dimensions": wandb.Image(str(folder / "dimensions.png"))})
    artifact = wandb.Artifact(f"model-{run.id}", type="model")
    artifact.add_dir(str(folder / "model"))
    run.log_artifact(artifact)


@contextmanager
def _never_fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B did not record this run; its files are unaffected. %s", error)


@contextmanager
def _wandb_run(folder: Path, config: Config, exit_code: int = 0) -> Iterator[Any]:
    # Staged copies stay with the run, not in a home folder that may have a quota.
    staging = str(folder / "wandb" / "staging")
    quiet = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    with patch.dict(os.environ, quiet, WANDB_DATA_DIR=staging, WANDB_CACHE_DIR=staging):
        import wandb

        started_elsewhere = wandb.run is not None
        try:
            run = _start(folder, config)
            try:
                run.define_metric("stage*", step_metric="epoch")
                yield run
            except BaseException:
                exit_code = 1
                raise
            finally:
                run.finish(exit_code)
        finally:
            if not started_elsewhere:
                wandb.teardown()


def _start(folder: Path, config: Config) -> Any:
    import wandb

    logger = config["logger"]

    def start(mode: str) -> Any:
        settings = wandb.Settings(
            mode=mode,  # type: ignore[arg-type]
            silent=True,
            console="off",
            init_timeout=_SECONDS_TO_CONNECT,
            login_timeout=_SECONDS_TO_CONNECT,
            # These would describe only the reporting, and can query a cloud's metadata service.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            disable_git=True,
        )
        return wandb.init(
            project=logger["project"],
            entity=logger["entity"],
            tags=[str(tag) for tag in logger["tags"]],
            name=folder.name,
            dir=folder,
            config=config,
            reinit="create_new",
            settings=settings,
        )

    if logger["mode"] == "online":
        try:
            return start("online")
        except wandb.Error as error:
            reason = str(error).partition("\n")[0]
            log.warning("W&B is out of reach (%s). Upload later with `wandb sync`.", reason)
    return start("offline")
