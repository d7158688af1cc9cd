"""A tracker wraps one of Lightning's loggers, and records a run in the way that suits it."""

import logging
import math
import os
import re
import shlex
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rpvbnn import parts
from rpvbnn.atomic import write_file
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.settings import flatten
from rpvbnn.sweep.agent import trial_id
from rpvbnn.sweep.config import Config
from rpvbnn.sweep.process import environment
from rpvbnn.sweep.tracking.choice import WANDB_LOGGERS_OWN, is_logger, is_wandb

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger, TensorBoardLogger

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 30
_SECONDS_TO_FINISH = 60
# What every member logs, and its result keeps.
_STOCK_METRICS = ("train/elbo", "train/log_likelihood", "train/kl", "final/elbo", "final/elbo_se")


@dataclass(frozen=True)
class Metrics:
    """Some members' metrics after `epoch` epochs. A stage's summary has None for its member."""

    epoch: int
    values: Mapping[Member | None, Mapping[str, float]]

    def as_one_row(self) -> dict[str, float]:
        """Put each member's name before its metrics, as in `dim_10/s1-ternary-r0/train/elbo`."""
        row: dict[str, float] = {"epoch": self.epoch}
        for member, values in self.values.items():
            prefix = ""
            if member is not None:
                prefix = f"dim_{member.dim}/{member.name.replace(f'-d{member.dim}-', '-')}/"
            row |= {prefix + name: value for name, value in values.items()}
        return row


@dataclass
class WandbSession:
    """What the runs of one sweep share: W&B's service, and whether its server answers."""

    root: Path
    reachable: bool = True
    owns_service: bool | None = None  # None until a run has used it

    @contextmanager
    def opened(self) -> Iterator[None]:
        # Staged copies stay with the sweep, not in a home folder that may have a quota.
        staging = str(Path(os.environ.get("WANDB_DIR") or self.root, "wandb", "staging").absolute())
        ours = {
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_SILENT": "true",
            "WANDB_DATA_DIR": staging,
            "WANDB_CACHE_DIR": staging,
        }
        with environment(**{name: os.environ.get(name, value) for name, value in ours.items()}):
            try:
                yield
            finally:
                if self.owns_service:
                    import wandb

                    with suppress(ConnectionError):  # the service has died, and its logger said so
                        wandb.teardown()


@dataclass(frozen=True)
class TrackedRun:
    root: Path  # the sweep's folder
    name: str
    config: Config
    wandb: WandbSession

    @property
    def folder(self) -> Path:
        return self.root / self.name


class Tracker:
    """Serves any logger. Its files go into the run's folder, unless its spec names another."""

    logger: "Logger"

    def __init__(self, spec: parts.Spec, run: TrackedRun, **defaults: Any) -> None:
        self.run = run
        self.logger = parts.build("logger", spec, save_dir=str(run.folder), **defaults)
        self.logger.log_hyperparams(flatten(run.config))

    def log(self, new: Sequence[Metrics]) -> None:
        for metrics in new:
            self.logger.log_metrics(metrics.as_one_row(), step=metrics.epoch)
        self.logger.save()

    def log_outcome(
        self, scores: Mapping[str, Any], members: pd.DataFrame, results: Sequence[MemberResult]
    ) -> None:
        numbers = {name: float(value) for name, value in scores.items() if value is not None}
        self.logger.log_metrics(numbers, step=0)

    def close(self, error: BaseException | None) -> None:
        self.logger.save()
        self.logger.finalize("success" if error is None else "failed")


def tracker_for(spec: parts.Spec, run: TrackedRun) -> Tracker:
    if is_wandb(spec[parts.TARGET]):
        return _Wandb(spec, run)
    special = {"TensorBoardLogger": _TensorBoard, "CSVLogger": _Csv}
    kinds = (kind for name, kind in special.items() if is_logger(spec[parts.TARGET], name))
    return next(kinds, Tracker)(spec, run)


class _TensorBoard(Tracker):
    logger: "TensorBoardLogger"

    def __init__(self, spec: parts.Spec, run: TrackedRun) -> None:
        # A fixed version makes a resumed run add to its events. In a shared folder, runs would mix.
        fixed = {} if "save_dir" in spec else {"name": "tensorboard", "version": ""}
        super().__init__(spec, run, default_hp_metric=False, **fixed)

    def log(self, new: Sequence[Metrics]) -> None:
        super().log(new)
        self.logger.experiment.flush()

    def log_outcome(self, *outcome: Any, **more: Any) -> None:
        from matplotlib.image import imread

        super().log_outcome(*outcome, **more)
        plot = imread(self.run.folder / "dimensions.png")[..., :3]
        self.logger.experiment.add_image("dimensions", plot, dataformats="HWC")


class _Csv(Tracker):
    """Writes a row for each member, as a column for each would make thousands."""

    def __init__(self, spec: parts.Spec, run: TrackedRun) -> None:
        if spec.keys() & {"save_dir", "name", "version"}:
            super().__init__(spec, run)
            return
        # CSVLogger would warn and delete the rows from before a resume, so they are logged again.
        path = run.folder / "csv" / "metrics.csv"
        earlier = pd.DataFrame(columns=["step"])
        if path.exists() and path.stat().st_size:
            earlier = pd.read_csv(path, dtype=str, on_bad_lines="skip")
        for file in (path, path.with_name("hparams.yaml")):
            file.unlink(missing_ok=True)
        super().__init__(spec, run, name="csv", version="")
        for row in earlier.dropna(subset="step").to_dict("records"):
            present = {str(name): value for name, value in row.items() if pd.notna(value)}
            self.logger.log_metrics(present, step=int(row["step"]))

    def log(self, new: Sequence[Metrics]) -> None:
        for metrics in new:
            for member, values in metrics.values.items():
                row = {"epoch": metrics.epoch, **(member.columns if member else {}), **values}
                self.logger.log_metrics(row, step=metrics.epoch)
        self.logger.save()

    def log_outcome(
        self, scores: Mapping[str, Any], members: pd.DataFrame, results: Sequence[MemberResult]
    ) -> None:
        write_file(self.run.folder / "curves.csv", _curves(results).to_csv(index=False))
        write_file(self.run.folder / "metrics.csv", pd.DataFrame([scores]).to_csv(index=False))


def _curves(results: Sequence[MemberResult]) -> pd.DataFrame:
    return pd.concat(map(_curve, results), ignore_index=True).astype({"fold": "Int64"})


def _curve(result: MemberResult) -> pd.DataFrame:
    epoch, fit, kl = result.curve.T
    values = {"epoch": epoch.astype(np.int64), "log_likelihood": fit, "kl": kl, "elbo": fit - kl}
    scores = {f"val.{name}": column for name, column in result.validation.items()}
    member = result.member.columns
    view = member.pop("view")  # the last column; programs may rely on the columns' order
    return pd.DataFrame(member | values | scores | {"view": view})


class _Wandb(Tracker):
    """Makes one W&B run for each of ours. Offline, nothing leaves the machine.

    W&B draws a chart for each key, so only the stages have series, and the members are in tables.
    """

    def __init__(self, spec: parts.Spec, run: TrackedRun) -> None:
        import wandb

        self.run = run
        if run.wandb.owns_service is None:
            run.wandb.owns_service = wandb.run is None
        options = {key: value for key, value in spec.items() if key != parts.TARGET}
        own = {key: options.pop(key) for key in WANDB_LOGGERS_OWN if key in options}
        self._member_series = options.pop("member_series")
        self._extras: dict[tuple[Member, int], dict[str, float]] = defaultdict(dict)
        # The function that an agent calls has opened the trial's run, and may log more to it.
        active: Any = wandb.run
        self._borrowed = active is not None and active.id == trial_id()
        self._experiment = active if self._borrowed else self._start(options)
        if self._borrowed:
            self._experiment.config.setdefaults(run.config)
        self._experiment.define_metric("*", step_metric="epoch")
        self.logger = spec[parts.TARGET](experiment=self._experiment, **own)

    def log(self, new: Sequence[Metrics]) -> None:
        for metrics in new:
            if self._member_series or None in metrics.values:
                self.logger.log_metrics(metrics.as_one_row())
            for member, values in metrics.values.items():
                if member and (extra := values.keys() - _STOCK_METRICS):
                    columns = {name.replace("/", "."): values[name] for name in sorted(extra)}
                    self._extras[member, metrics.epoch] |= columns

    def log_outcome(
        self, scores: Mapping[str, Any], members: pd.DataFrame, results: Sequence[MemberResult]
    ) -> None:
        import wandb

        self._experiment.summary.update(dict(scores))
        if trial_id():  # a W&B sweep may look for its metric in the history or in the summary
            self._experiment.log({name: v for name, v in scores.items() if v is not None})
        curves = _table(self._member_curves(results, wandb.Table.MAX_ARTIFACT_ROWS))
        plot = wandb.Image(str(self.run.folder / "dimensions.png"))
        self._experiment.log({"members": _table(members), "curves": curves, "dimensions": plot})
        artifact = wandb.Artifact(f"model-{self._experiment.id}", type="model")
        artifact.add_dir(str(self.run.folder / "model"))
        self._experiment.log_artifact(artifact)

    def close(self, error: BaseException | None) -> None:
        if error is not None:
            cause = str(error) or type(error).__name__
            self._experiment.summary.update({"complete": False, "error": cause})
        if self._borrowed:
            return
        try:
            self._experiment.finish(int(error is not None))
        except TimeoutError:
            self.run.wandb.reachable = False
            advice = _upload_later("--include-online", Path(self._experiment.dir).parent)
            log.warning("W&B stopped answering, so its run is incomplete. %s", advice)

    def _member_curves(self, results: Sequence[MemberResult], most_rows: int) -> pd.DataFrame:
        """The members' curves and whatever else they logged, thinned evenly to fit a table."""
        keys = list(results[0].member.columns)
        curves = _curves(results)
        if self._extras:
            rows = [m.columns | {"epoch": e} | values for (m, e), values in self._extras.items()]
            extras = pd.DataFrame(rows).astype({"fold": "Int64"})
            if new := [name for name in extras if name not in curves]:
                curves = curves.merge(extras[[*keys, "epoch", *new]], how="outer")
        from_last = curves.groupby(keys, dropna=False).cumcount(ascending=False)
        stride = math.ceil(len(curves) / max(1, most_rows - len(results)))
        return curves[from_last % stride == 0]

    def _start(self, options: dict[str, Any]) -> Any:
        import wandb

        online = options.pop("mode") != "offline"
        tags = [*filter(None, os.environ.get("WANDB_TAGS", "").split(",")), *options["tags"]]
        arguments = {
            "name": os.environ.get("WANDB_NAME") or self.run.folder.name,
            "group": os.environ.get("WANDB_RUN_GROUP") or self.run.root.name,
            "dir": os.environ.get("WANDB_DIR") or self.run.folder,
            **options,
            "id": trial_id() or self._id(options.get("id") or os.environ.get("WANDB_RUN_ID")),
            "tags": list(dict.fromkeys(tags)),
            "config": {**self.run.config, **options.get("config", {})},
            "reinit": "create_new",
            "resume": "allow",  # offline, this tells `wandb sync` to add to the earlier part
        }
        Path(arguments["dir"]).mkdir(parents=True, exist_ok=True)
        if online and self.run.wandb.reachable:
            try:
                wandb.setup(_settings("online"))
                if wandb.login(prompt=False, verify=False):
                    return wandb.init(**arguments, settings=_settings("online"))
                cause = "W&B has no API key: run `wandb login`, or set WANDB_API_KEY"
            except wandb.Error as error:
                cause = f"W&B is out of reach ({parts.first_line(error)})"
                # W&B's service would keep the id of the start that failed.
                wandb.setup().ensure_service().inform_finish(arguments["id"])
            self.run.wandb.reachable = False
            advice = _upload_later(Path(arguments["dir"], "wandb"))
            log.warning("%s. This run is recorded offline. %s", cause, advice)
        wandb.setup(_settings("offline"))
        return wandb.init(**arguments, settings=_settings("offline"))

    def _id(self, given: str | None) -> str:
        """The id is kept in the folder, so that a resumed sweep continues the same W&B run."""
        path = self.run.folder / "wandb" / "run-id"
        if not path.exists():
            named = "-".join(filter(None, [given, re.sub(r"\W+", "_", self.run.name)]))
            write_file(path, named if given else uuid.uuid4().hex[:8])
        return path.read_text()


def _table(frame: pd.DataFrame) -> Any:
    import wandb

    types = {"b": bool, "i": int, "f": float}
    table = wandb.Table(
        columns=frame.columns.tolist(),
        dtype=[types.get(dtype.kind, str) for dtype in frame.convert_dtypes().dtypes],
    )
    # Given the rows, the constructor would take a second to check the types of 50,000 cells.
    table.data = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return table


def _upload_later(*arguments: object) -> str:
    return f"Upload it later with `wandb sync {shlex.join(map(str, arguments))}`."


def _settings(mode: Any) -> Any:
    import wandb

    return wandb.Settings(
        mode=mode,
        console="off",
        init_timeout=_SECONDS_TO_CONNECT,
        login_timeout=_SECONDS_TO_CONNECT,
        finish_timeout=0 if mode == "offline" else _SECONDS_TO_FINISH,
        finish_timeout_raises=True,
        x_transaction_log_flush_interval=1,  # so that an offline run can be read as it grows
        # These would describe only this process, and can query a cloud's metadata service.
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        disable_git=True,
    )
