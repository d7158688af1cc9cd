"""One CPU step of the README's 99 members."""

from benchmarks.timing.contest import contest
from benchmarks.timing.floor import bare_products
from benchmarks.timing.markdown import section
from benchmarks.timing.options import Options
from benchmarks.timing.work import Work

# rows: steps a round of the engine, and of a stacked baseline
_STEPS = {70: (1000, 40), 2100: (100, 8)}


def report(options: Options) -> str:
    dims, rounds, results = list(range(1, options.size(100, 4))), options.size(3, 1), []
    for rows, (fast, stacked) in _STEPS.items():
        results.append(
            contest(
                Work.random(dims, rows, classes=2, hidden=32, batch_size=rows, device="cpu"),
                {"The floor: the first layer's two products": bare_products},
                fast=options.size(fast, 4),
                stacked=options.size(stacked, 2),
                looped=options.size(5, 2),
                rounds=rounds,
            )
        )
    return section(
        "A step on the CPU",
        f"{len(dims)} members, d = 1..{dims[-1]}, 32 hidden units, two classes, full batch; "
        f"the median of {rounds} rounds.",
        ["", *(cell for rows in _STEPS for cell in (f"{rows:,} rows, ms", "× rpvbnn"))],
        [[name, *(cell for result in results for cell in result[name])] for name in results[0]],
    )
