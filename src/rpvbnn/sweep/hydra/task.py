"""The function that Hydra's launchers call."""

import json
import sys
import uuid
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rpvbnn.errors import InputError
from rpvbnn.sweep import stopping
from rpvbnn.sweep.hydra.config import to_plain
from rpvbnn.sweep.hydra.grid import pop_point
from rpvbnn.sweep.workspace import Workspace


class Task:
    """Trains a shard that our sweepers have put on a ticket, or one job of Hydra's own sweeper."""

    def __init__(self) -> None:
        self.workspace = Workspace()

    def __call__(self, config: DictConfig) -> str | float | None:
        """Returns why a shard failed, if it did; or a job's best final ELBO."""
        from rpvbnn.sweep.folder.gpus import own_gpu

        if "ticket" in config:
            return self.run_ticket(Path(config.ticket))
        hydra = HydraConfig.get()
        root = Path(hydra.runtime.cwd, Path(hydra.sweep.dir).expanduser())
        with own_gpu(root):
            return self._run_job(config, root)

    def run_ticket(self, path: Path) -> str | None:
        from rpvbnn.sweep.worker import run_ticket

        return run_ticket(path, self.workspace)

    def _run_job(self, job: DictConfig, root: Path) -> float | None:
        """The callback has recorded the sweep in its folder, where the job finds its group."""
        from rpvbnn.sweep.folder.manifest import MANIFEST, read_groups
        from rpvbnn.sweep.folder.store import Store
        from rpvbnn.sweep.folder.tickets import Ticket
        from rpvbnn.sweep.hydra.search import members_of

        hydra, config = HydraConfig.get(), to_plain(job)
        if not (root / MANIFEST).exists():
            raise InputError(
                "rpvbnn runs as a multirun. Leave hydra.mode and hydra.callbacks.average set."
            )
        point, plain = pop_point(config), json.loads(json.dumps(config))
        given = set(hydra.overrides.task)
        name, manifest = next(
            (name, m)
            for name, m in read_groups(root).items()
            if m.config == plain or (m.inherited and given >= set(m.own_overrides))
        )
        plain = manifest.config
        members = members_of(self.workspace.prepare(plain, manifest.data_hash)[1], point)
        store = Store(root / name)
        finished = store.finished(members)
        if todo := [member for member in members if member not in finished]:
            path = store.folder / "jobs" / f"{uuid.uuid4().hex[:6]}-{hydra.job.num}.json"
            count = len(manifest.members)
            Ticket(path, plain, manifest.data_hash, todo, str(root), False, count).write()
            with stopping.listening():
                # Raising would keep Hydra from the callback, which reports what is missing.
                if failure := self.run_ticket(path):
                    print(f"Failed: job {hydra.job.num}: {failure}", file=sys.stderr)
            path.unlink(missing_ok=True)
        return max((result.elbo.value for result in store.finished(members).values()), default=None)
