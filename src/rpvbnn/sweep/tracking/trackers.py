"""One of Lightning's loggers, with what a group's record needs beyond its interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning.loggers import Logger

from rpvbnn import parts
from rpvbnn.atomic import write_file
from rpvbnn.ensemble.members import MemberResult
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.settings import flatten
from rpvbnn.sweep.config import Config
from rpvbnn.sweep.tracking.series import Point


@dataclass(frozen=True)
class Place:
    """Which group a logger is for."""

    root: Path
    name: str  # of its subfolder; empty for a sweep's only group
    config: Config

    @property
    def folder(self) -> Path:
        return self.root / self.name


@dataclass(frozen=True)
class Ending:
    """What a group's run came to. Its files are on disk by then."""

    model: Ensemble
    scores: Mapping[str, Any]
    results: Sequence[MemberResult]


class Tracker:
    """Serves any logger. Its files go into the group's folder, unless it names a place itself."""

    logger: Logger

    def __init__(self, spec: parts.Spec, place: Place, **offers: Any) -> None:
        self.place = place
        self.logger = parts.build("logger", spec, save_dir=str(place.folder), **offers)
        self.logger.log_hyperparams(flatten(place.config))

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            self.logger.log_metrics(point.wide(), step=point.epoch)
        self.logger.save()

    def end(self, ending: Ending) -> None:
        scores = {name: float(value) for name, value in ending.scores.items() if value is not None}
        self.logger.log_metrics(scores, step=0)

    def close(self, error: BaseException | None) -> None:
        self.logger.save()
        self.logger.finalize("success" if error is None else "failed")


class TensorBoardTracker(Tracker):
    def __init__(self, spec: parts.Spec, place: Place) -> None:
        # A fixed version makes a resumed sweep add to its run. Elsewhere, groups would merge.
        fixed = {} if "save_dir" in spec else {"name": "tensorboard", "version": ""}
        super().__init__(spec, place, default_hp_metric=False, **fixed)

    def log(self, points: Sequence[Point]) -> None:
        super().log(points)
        self.logger.experiment.flush()  # type: ignore[attr-defined]

    def end(self, ending: Ending) -> None:
        from matplotlib.image import imread

        super().end(ending)
        plot = imread(self.place.folder / "dimensions.png")[..., :3]
        self.logger.experiment.add_image("dimensions", plot, dataformats="HWC")  # type: ignore[attr-defined]


class CsvTracker(Tracker):
    """A row for each member and point, as a column for each would make thousands."""

    def __init__(self, spec: parts.Spec, place: Place) -> None:
        live, earlier = place.folder / "csv" / "metrics.csv", []
        fixed = (
            {} if spec.keys() & {"save_dir", "name", "version"} else {"name": "csv", "version": ""}
        )
        if fixed and live.exists() and live.stat().st_size:  # CSVLogger would delete it
            earlier = (
                pd.read_csv(live, dtype=str, on_bad_lines="skip")
                .dropna(subset="step")
                .to_dict("records")
            )
        for path in live.parent.glob("*") if fixed else ():
            if path.name in ("metrics.csv", "hparams.yaml"):
                path.unlink()
        super().__init__(spec, place, **fixed)
        for row in earlier:
            self.logger.log_metrics(
                {str(k): v for k, v in row.items() if pd.notna(v)}, step=int(row["step"])
            )

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            for row in point.long():
                self.logger.log_metrics(row, step=point.epoch)
        self.logger.save()

    def end(self, ending: Ending) -> None:
        curves = pd.concat(map(_curve, ending.results), ignore_index=True).astype({"fold": "Int64"})
        write_file(self.place.folder / "curves.csv", curves.to_csv(index=False))
        write_file(
            self.place.folder / "metrics.csv", pd.DataFrame([ending.scores]).to_csv(index=False)
        )


def _curve(result: MemberResult) -> pd.DataFrame:
    epoch, fit, kl = result.curve.T
    values = {"epoch": epoch.astype(np.int64), "log_likelihood": fit, "kl": kl, "elbo": fit - kl}
    scores = {f"val.{name}": column for name, column in result.validation.items()}
    member = dict(vars(result.member))
    view = member.pop("view")  # last, so that the first release's columns keep their places
    return pd.DataFrame(member | values | scores | {"view": view})
