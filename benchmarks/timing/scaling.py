"""How a fit's time grows with the rows, the features and the members."""

from functools import partial

from benchmarks.timing.fits import Cost, cost_of_fit, random_table
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options


def report(options: Options) -> str:
    base = {"rows": 200, "features": options.size(20_000, 200), "members": options.size(25, 2)}
    sizes = [base, *(base | {name: 10 * size} for name, size in base.items())]
    max_dim = options.size(100, 10)

    def measure(rows: int, features: int, members: int) -> Cost:
        averaging = {"search_members": members, "max_dim": max_dim, "refit": False}
        return cost_of_fit(partial(random_table, rows, features), {"averaging": averaging})

    costs = [measure(**size) for size in sizes]
    return section(
        "Scaling",
        f"One stage of `method=paper` on the CPU, d = 1..{max_dim}.",
        ["Rows", "Features", "Members", "Seconds", "Peak memory, GB", "× the first row's time"],
        [
            [
                *(f"{count:,}" for count in size.values()),
                *map(figure, (cost.seconds, cost.gigabytes, cost.seconds / costs[0].seconds)),
            ]
            for size, cost in zip(sizes, costs, strict=True)
        ],
    )
