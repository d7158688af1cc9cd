"""Trains one ticket's members, and leaves them with their final ELBOs in the sweep's folder."""

import contextlib
import os
import sys
import traceback
from pathlib import Path

from rpvbnn.atomic import write_file
from rpvbnn.errors import InputError
from rpvbnn.parts import first_line
from rpvbnn.sweep import stopping
from rpvbnn.sweep.folder.checkpoints import Checkpointer
from rpvbnn.sweep.folder.gpus import own_gpu
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.folder.tickets import Ticket, at_work
from rpvbnn.sweep.provenance import device_name
from rpvbnn.sweep.tracking.feed import Feed
from rpvbnn.sweep.workspace import Workspace
from rpvbnn.training.fits.base import Observer
from rpvbnn.training.members import train_members
from rpvbnn.training.progress import StageProgress

_STOPPED = "it was stopped"


def run_ticket(path: Path, workspace: Workspace) -> str | None:
    """Returns why the shard failed, if it did. Raising would make launchers drop the others."""
    in_sweep_process = stopping.is_listening()
    try:
        if not path.exists():
            return _STOPPED
        with stopping.listening() as signals, at_work(path):
            ticket = Ticket.read(path)
            with own_gpu(Path(ticket.root)):
                _train(ticket, workspace, signals)
    except stopping.Stopped as stop:
        if in_sweep_process:
            raise
        if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and path.exists():
            # Pre-empted. With no outcome on record, the sweep waits for SLURM to run it again.
            raise SystemExit(128 + stop.number) from None
        return _STOPPED
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:
        log = path.with_suffix(".log")
        with contextlib.suppress(OSError):
            write_file(log, traceback.format_exc())
        return f"{first_line(error)} (traceback in {log})"
    return None


def _train(ticket: Ticket, workspace: Workspace, signals: stopping.Signals) -> None:
    signals.stop_if_signalled()
    _, problem = workspace.prepare(ticket.config, ticket.data_hash)
    store, device = Store(ticket.folder), device_name(problem.device)
    members = ticket.members
    if ticket.path.with_suffix(".started").exists():  # the scheduler has queued it again
        finished = store.inventory().results
        members = [member for member in members if member not in finished]
    ticket.path.with_suffix(".started").touch()
    resume = store.load_checkpoints(members)
    observers: list[Observer] = [Checkpointer(store, ticket.path, device, signals), Feed(ticket)]
    with contextlib.ExitStack() as bars:
        observers += [bars.enter_context(StageProgress(members))] if ticket.progress else []
        for trained in train_members(problem, members, resume=resume, observers=observers):
            store.save_results(trained, device)
            store.drop_checkpoint([result.member for result, _ in trained])
            signals.stop_if_signalled()
    if not ticket.progress:
        print(f"Job {ticket.path.stem} has finished.", file=sys.stderr, flush=True)
