"""The README's sweep and MNIST's second stage on a GPU."""

import torch

from benchmarks.timing import mnist
from benchmarks.timing.contest import contest
from benchmarks.timing.floor import bytes_moved
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options
from benchmarks.timing.work import FitClock, Work, now
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.images import load_images
from rpvbnn.data.simulations import simulate
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.weights import weigh
from rpvbnn.likelihoods.class_scores import score
from rpvbnn.methods import method_settings
from rpvbnn.training.assembly import assemble
from rpvbnn.training.members import train_members
from rpvbnn.training.problem import Problem


def report(options: Options) -> str:
    if not torch.cuda.is_available():
        return "### On a GPU\n\nNot measured: PyTorch sees no GPU."
    return measure(options, "cuda")


def measure(options: Options, device: str) -> str:
    sweep = [Member(1, "ternary", dim) for dim in range(1, options.size(100, 4))]
    stages = {"The README's sweep": _stage(*simulate("simulate4").split(0.3, 0), sweep, device, {})}
    count, epochs = options.size(128, 2), options.size(500, 1)
    refits = [Member(2, "ternary", 580 + 21 * index // count, index) for index in range(count)]
    if options.data is not None:
        data = load_images("mnist", options.data, download=False)
        changes = mnist.settings() | {"trainer.max_epochs": epochs}
        if options.quick:
            changes["elbo.max_samples"] = 2
        stages[f"MNIST's second stage, {epochs} epochs"] = _stage(*data, refits, device, changes)
    whole = section(
        "Stages on a GPU",
        "With the kernels compiled. The whole stage adds the projections, the engine's trial and "
        "the final ELBOs." + ("" if options.data else " MNIST needs `--data DIR`."),
        ["", "Members", "Training, s", "Whole stage, s", "Test accuracy"],
        [[name, *cells] for name, cells in stages.items()],
    )

    # Enough rows that no cache holds them, and few enough for every contender's copy.
    dims, rows = [member.dim for member in refits], options.size(8192, 1024)
    results = contest(
        Work.random(dims, rows, classes=10, hidden=64, batch_size=512, device=device),
        {"The floor: bytes moved over measured bandwidth": bytes_moved},
        fast=options.size(3200, 2),
        stacked=options.size(100, 2),
        looped=options.size(10, 2),
        rounds=options.size(3, 1),
    )
    steps = section(
        "A step on a GPU",
        f"{count} members, d = {dims[0]}..{dims[-1]}, 64 hidden units, ten classes, "
        "batches of 512. The baselines keep PyTorch's default of float32 products.",
        ["", "ms", "× rpvbnn"],
        [[name, *cells] for name, cells in results.items()],
    )
    return f"{whole}\n\n{steps}"


def _stage(
    train: Dataset, test: Dataset, members: list[Member], device: str, changes: dict[str, object]
) -> list[str]:
    settings = method_settings("paper", changes | {"trainer.accelerator": device})
    brief = settings.override({"trainer.max_epochs": 1, "elbo.max_samples": 2})
    list(train_members(Problem(train, brief), members[-1:]))  # compiles the kernels, or loads them

    problem, clock, start = Problem(train, settings), FitClock(), now()
    trained = [one for stack in train_members(problem, members, observers=[clock]) for one in stack]
    whole = now() - start
    fitted = {result.member: network for result, network in trained}
    weighing = weigh([result for result, _ in trained], settings.weighting, problem.targets)
    model = assemble(problem, [weighing], fitted.__getitem__)
    scores = score(model.predict(test.features, device).probabilities, test.labels, model.classes)
    return [str(len(members)), figure(clock.seconds), figure(whole), f"{scores['accuracy']:.2%}"]
