"""How long the command line takes to answer."""

import sys
from statistics import median

from benchmarks.timing.commands import RPVBNN, run
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options


def report(options: Options) -> str:
    runs = options.size(7, 1)
    commands = {"`rpvbnn --help`": (RPVBNN, "--help"), "Python alone": (sys.executable, "-c", "")}
    rows = [[n, figure(median(run(*c) for _ in range(runs)))] for n, c in commands.items()]
    return section("Start-up", f"The median of {runs} runs.", ["Command", "Seconds"], rows)
