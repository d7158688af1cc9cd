"""One W&B run for each group. Offline, nothing leaves the machine."""

import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rpvbnn import parts
from rpvbnn.atomic import write_file
from rpvbnn.sweep.process import environment
from rpvbnn.sweep.tracking.choice import WANDB_LOGGERS_OWN
from rpvbnn.sweep.tracking.trackers import Ending, Place, Tracker

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT, _SECONDS_TO_FINISH = 30, 60
_LATER = "Upload it later with `wandb sync`."


class WandbSession:
    """What the runs of one sweep share: W&B's service, and whether its server answers."""

    def __init__(self) -> None:
        self.reachable = True
        self.owns_service: bool | None = None

    @contextmanager
    def opened(self, root: Path) -> Iterator[None]:
        # Staged copies stay with the sweep, not in a home folder that may have a quota.
        staging = str(Path(os.environ.get("WANDB_DIR") or root, "wandb", "staging").absolute())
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

                    wandb.teardown()


class WandbTracker(Tracker):
    def __init__(self, spec: parts.Spec, place: Place, session: WandbSession) -> None:
        import wandb

        self.place, self._session = place, session
        if session.owns_service is None:
            session.owns_service = wandb.run is None
        options = {key: value for key, value in spec.items() if key != parts.TARGET}
        own = {key: options.pop(key) for key in WANDB_LOGGERS_OWN if key in options}
        self._run = self._start(options)
        self._run.define_metric("*", step_metric="epoch")
        self.logger = spec[parts.TARGET](experiment=self._run, **own)

    def log(self, points: Any) -> None:
        for point in points:
            self.logger.log_metrics(point.wide())

    def end(self, ending: Ending) -> None:
        import wandb

        members, folder = ending.model.findings.members, self.place.folder
        cells = members.astype(object).where(members.notna(), None)
        table = wandb.Table(columns=members.columns.tolist(), data=cells.to_numpy().tolist())
        self._run.log({"members": table, "dimensions": wandb.Image(str(folder / "dimensions.png"))})
        artifact = wandb.Artifact(f"model-{self._run.id}", type="model")
        artifact.add_dir(str(folder / "model"))
        self._run.log_artifact(artifact)
        self._run.summary.update(dict(ending.scores))

    def close(self, error: BaseException | None) -> None:
        if error is not None:
            self._run.summary.update(
                {"complete": False, "error": str(error) or type(error).__name__}
            )
        try:
            self._run.finish(int(error is not None))
        except TimeoutError:
            self._session.reachable = False
            log.warning("W&B stopped answering, so its run is incomplete. %s", _LATER)

    def _start(self, options: dict[str, Any]) -> Any:
        import wandb

        place, offline = self.place, options.pop("mode") == "offline"
        tags = [
            *filter(None, os.environ.get("WANDB_TAGS", "").split(",")),
            *options.pop("tags"),
        ]
        arguments = {
            "name": os.environ.get("WANDB_NAME") or place.folder.name,
            "group": os.environ.get("WANDB_RUN_GROUP") or place.root.name,
            "dir": os.environ.get("WANDB_DIR") or place.folder,
            **options,
            "id": self._run_id(options.get("id")),
            "tags": list(dict.fromkeys(tags)),
            "config": {**place.config, **options.get("config", {})},
            "reinit": "create_new",
        }
        Path(arguments["dir"]).mkdir(parents=True, exist_ok=True)
        if not offline and self._session.reachable:
            try:
                wandb.setup(_settings("online"))
                if wandb.login(prompt=False, verify=False):
                    return wandb.init(**arguments, resume="allow", settings=_settings("online"))
                cause = "W&B has no API key: run `wandb login`, or set WANDB_API_KEY"
            except wandb.Error as error:
                cause = f"W&B is out of reach ({parts.first_line(error)})"
                arguments["id"] += "-offline"  # W&B's service keeps the id of a start that failed
            self._session.reachable = False
            log.warning("%s. This run is recorded offline. %s", cause, _LATER)
        wandb.setup(_settings("offline"))
        return wandb.init(**arguments, settings=_settings("offline"))

    def _run_id(self, given: str | None) -> str:
        """Kept in the folder, so that a resumed sweep continues its run."""
        path = self.place.folder / "wandb" / "run-id"
        if not path.exists():
            given = given or os.environ.get("WANDB_RUN_ID")
            own = re.sub(r"\W+", "_", self.place.name)
            write_file(
                path, "-".join(filter(None, [given, own])) if given else uuid.uuid4().hex[:8]
            )
        return path.read_text()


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
