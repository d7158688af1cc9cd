"""Many members on a very wide table."""

from functools import partial

from benchmarks.timing.fits import cost_of_fit, random_table
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options


def report(options: Options) -> str:
    rows, features, members = 200, options.size(200_000, 2000), options.size(256, 4)
    changes = {"averaging.search_members": members, "averaging.refit": False}
    cost = cost_of_fit(partial(random_table, rows, features), changes)
    return section(
        "A wide table",
        f"One stage of `method=paper` on the CPU, d = 1..{rows}. The peak is the whole process's.",
        ["Table", "Members", "Seconds", "Peak memory, GB"],
        [[f"{rows} × {features:,}", str(cost.members), *map(figure, cost[:2])]],
    )
