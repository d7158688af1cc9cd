"""rpvbnn's own step, driven by Lightning as in any fit."""

import math

import numpy as np
import torch

from benchmarks.timing.work import INIT_RHO, LR, PRIOR_STD, TrainingClock, Work
from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.network.autograd import AutogradEngine
from rpvbnn.network.engine import ProjectedRows
from rpvbnn.network.layout import Architecture
from rpvbnn.network.stack import Network
from rpvbnn.projections.basis import identity
from rpvbnn.settings import Settings
from rpvbnn.training.lightning import fit_module
from rpvbnn.training.module import Checkpoint, StackModule


def stacked_engine(work: Work, steps: int) -> float:
    """Seconds a step, with Lightning's hooks and the training curve's points."""
    epochs = math.ceil(steps * work.batch_size / len(work.labels))
    model = {"hidden": work.hidden, "depth": 1, "activation": "silu"}
    settings = Settings().override(
        {
            "model": model | {"prior_std": PRIOR_STD, "init_rho": INIT_RHO},
            "trainer": {"max_epochs": epochs, "batch_size": work.batch_size, "lr": LR},
            "trainer.mc_samples": 1,
            "elbo.max_samples": 2,
        }
    )
    architecture = Architecture(settings.model, work.classes)
    members = [Member(1, "identity", dim, index) for index, dim in enumerate(work.dims)]
    starts = []
    for member in members:
        network = Network.initial(architecture, member.dim, member.seed(0))
        moments = np.zeros((4, len(network.mu)), dtype=np.float32)
        fitted = FittedMember(identity(member.dim), network)
        starts.append(Checkpoint(fitted, moments, 0, np.empty((0, 3))))
    rows = ProjectedRows(work.inputs, work.labels, torch.ones_like(work.labels).float())
    module, clock = StackModule(members, starts, rows, architecture, settings), TrainingClock()
    fit_module(module, work.labels.device, [clock])
    if isinstance(vars(module).pop("engine"), AutogradEngine):
        raise SystemExit("The fast engine fell back to autograd; see the warning above.")
    return clock.seconds / (epochs * module.schedule.batches)
