"""The README's sweep and MNIST's second stage on a GPU."""

from collections.abc import Sequence

import numpy as np

from benchmarks.timing import mnist
from benchmarks.timing.baselines import lightning_jobs
from benchmarks.timing.contest import contest
from benchmarks.timing.floor import bytes_moved
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options
from benchmarks.timing.work import FitClock, Work, now
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.images import load_images
from rpvbnn.data.simulations import simulate
from rpvbnn.devices import resolve_device
from rpvbnn.engines.base import Schedule
from rpvbnn.model.members import FittedMember, Member, MemberResult
from rpvbnn.pipeline.fit import fit_ensemble, prepare
from rpvbnn.presets import method_settings
from rpvbnn.training.runner import Trained, train_members


class _Finished:
    """A runner whose members are trained already."""

    def __init__(self, trained: Sequence[Trained]) -> None:
        self._results = {result.member: result for result, _ in trained}
        self._networks = {result.member: network for result, network in trained}

    def run(self, members: Sequence[Member]) -> list[MemberResult]:
        return [self._results[member] for member in members]

    def load(self, member: Member) -> FittedMember:
        return self._networks[member]


def report(options: Options) -> str:
    if resolve_device("auto").type == "cpu":
        return "### On a GPU\n\nNot measured: there is no GPU that PyTorch can use."
    return f"{stages(options, 'cuda')}\n\n{steps(options, 'cuda')}"


def stages(options: Options, device: str) -> str:
    sweep = [Member(1, "ternary", dim) for dim in range(1, options.size(100, 4))]
    simulated = simulate("simulate4").split(0.3, 0)
    cells = {"The README's sweep, stage 1": _stage(*simulated, sweep, device, {}, options)}
    epochs = options.size(500, 1)
    if data := _images(options):
        changes = mnist.settings() | {"trainer.max_epochs": epochs}
        if options.quick:
            changes["elbo.max_samples"] = 2
        name = f"MNIST's second stage, {epochs} epochs"
        cells[name] = _stage(*data, _refits(options), device, changes, options)
    return section(
        "Stages on a GPU",
        "With the kernels compiled. The whole stage adds the projections, the engine's trial and "
        "the final ELBOs. A Lightning job a member would take hours, so its time is that of a few "
        "steps of each member, multiplied out." + ("" if data else " MNIST needs `--data DIR`."),
        [
            *("", "Members", "Training, s", "Whole stage, s", "Testing, s", "Test accuracy"),
            *("A Lightning job a member, s", "× rpvbnn"),
        ],
        [[name, *own] for name, own in cells.items()],
    )


def steps(options: Options, device: str) -> str:
    # Enough rows that no cache holds them, and few enough for every contender's copy.
    dims, rows = [member.dim for member in _refits(options)], options.size(8192, 1024)
    results = contest(
        Work.random(dims, rows, classes=10, hidden=64, batch_size=512, device=device),
        {"The floor: bytes moved over measured bandwidth": bytes_moved},
        fast=options.size(3200, 2),
        stacked=options.size(100, 2),
        looped=options.size(10, 2),
        rounds=options.size(3, 1),
    )
    return section(
        "A step on a GPU",
        f"{len(dims)} members, d = {dims[0]}..{dims[-1]}, 64 hidden units, ten classes, "
        "minibatches of 512. The baselines keep PyTorch's default of float32 products.",
        ["", "ms", "× rpvbnn"],
        [[name, *cells] for name, cells in results.items()],
    )


def _refits(options: Options) -> list[Member]:
    """MNIST's second stage, in the paper's region."""
    count = options.size(128, 2)
    return [Member(2, "ternary", 580 + 21 * index // count, index) for index in range(count)]


def _images(options: Options) -> tuple[Dataset, Dataset] | None:
    if options.quick:  # noise of MNIST's width, so that no files are needed
        pixels = np.random.default_rng(0).random((900, 784), dtype=np.float32)
        return Dataset(pixels, np.arange(900) % 10).split(0.3, 0)
    return options.data and load_images("mnist", options.data, download=True)


def _stage(
    train: Dataset,
    test: Dataset,
    members: list[Member],
    device: str,
    changes: dict[str, object],
    options: Options,
) -> list[str]:
    one_stage = {"trainer.accelerator": device, "averaging.refit": False}
    settings = method_settings("paper", changes).override(one_stage)
    brief = settings.override({"trainer.max_epochs": 1, "elbo.max_samples": 2})
    list(train_members(prepare(train, brief), members[-1:]))  # compiles the kernels, or loads them

    problem = prepare(train, settings)
    clock = FitClock()
    start = now()
    trained = [one for stack in train_members(problem, members, observers=[clock]) for one in stack]
    whole = now() - start
    if "autograd" in clock.engines:
        raise SystemExit("The fused engine fell back to autograd; see the warning above.")
    model = fit_ensemble(problem, members, _Finished(trained))
    start = now()
    predictive = model.predict(test.features, device).predictive
    testing = now() - start
    scores = model.outcome.summary(predictive, test.labels)

    schedule = Schedule(settings.trainer, len(train), 0)
    shape = (
        len(model.outcome.classes),
        settings.model.hidden,
        settings.trainer.batch_size or len(train),
    )
    work = Work.random([m.dim for m in members], min(len(train), 8192), *shape, device)
    jobs = lightning_jobs(work, options.size(30, 2)) * schedule.epochs * schedule.minibatches
    times, accuracy = map(figure, (clock.seconds, whole, testing)), f"{scores['accuracy']:.2%}"
    return [str(len(members)), *times, accuracy, figure(jobs), figure(jobs / clock.seconds)]
