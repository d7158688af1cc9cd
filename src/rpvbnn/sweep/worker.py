"""The Hydra task: one job trains one shard of members and leaves them in the sweep's folder."""

import contextlib
import os
import sys
import traceback
from pathlib import Path

import torch

from rpvbnn.atomic import write_file
from rpvbnn.errors import InputError
from rpvbnn.sweep import stopping
from rpvbnn.sweep.preparation import prepare
from rpvbnn.sweep.provenance import device_name
from rpvbnn.sweep.store import Store
from rpvbnn.sweep.tickets import Ticket, at_work

_STOPPED = "it was stopped"


def run_ticket(path: Path) -> str | None:
    """Returns why the job failed, if it did. Raising would make launchers drop the other jobs."""
    in_sweep_process = stopping.is_listening()
    try:
        if not path.exists():
            return _STOPPED
        with stopping.listening(), at_work(path):
            _train(Ticket.read(path))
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
        log, reason = path.with_suffix(".log"), str(error).partition("\n")[0]
        with contextlib.suppress(OSError):
            write_file(log, traceback.format_exc())
        return f"{type(error).__name__}: {reason} (traceback in {log})"
    return None


def _train(ticket: Ticket) -> None:
    from rpvbnn.sweep.checkpoints import Checkpointer
    from rpvbnn.training.progress import StageProgress
    from rpvbnn.training.stacks import train_members

    stopping.stop_if_signalled()
    _, problem = prepare(ticket.config, ticket.data_hash)
    # Jobs that see several GPUs take one each. Rows that are on one already stay there.
    if problem.device.type == "cuda" and "tensor" not in vars(problem):
        problem.device = torch.device("cuda", ticket.number % torch.cuda.device_count())
        torch.cuda.set_device(problem.device)
    store, device = Store(ticket.folder), device_name(problem.device)
    members = ticket.members
    if ticket.path.with_suffix(".started").exists():  # the scheduler has queued this job again
        finished = store.inventory().results
        members = [member for member in members if member not in finished]
    ticket.path.with_suffix(".started").touch()
    checkpointer = Checkpointer(store, ticket.path, device)
    resume = checkpointer.load(members)
    with contextlib.ExitStack() as bars:
        progress = [bars.enter_context(StageProgress(members))] if ticket.progress else []
        callbacks = [checkpointer, *progress]
        for stack in train_members(problem, members, resume=resume, callbacks=callbacks):
            store.save_results(stack, device)
            store.drop_checkpoint([result.member for result, _ in stack])
            stopping.stop_if_signalled()
    if not ticket.progress:
        print(f"Job {ticket.path.stem} has finished.", file=sys.stderr, flush=True)
