"""A warm fit of the guided method, beside its other outcomes and the peers."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.timing.commands import ROOT, run
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options

_FITS = {
    "fit": "`RPVBNNClassifier`",
    "regression": "`RPVBNNRegressor`",
    "survival": "`RPVBNNSurvival`",
    "ridge": "Ridge, by `LogisticRegressionCV`",
    "lasso": "Lasso, by the same with liblinear",
    "forest": "A forest of 300 trees",
}


def report(options: Options) -> str:
    found = warm_seconds(options, list(_FITS))
    return section(
        "A guided fit beside others",
        f"Warm fits on 100 × {found['features']:,} counts, which the peers get logged and scaled; "
        f"the median of {found['rounds']} runs.",
        ["", "Seconds", "The classifier's time, to this"],
        [[name, figure(found[k]), figure(found["fit"] / found[k])] for k, name in _FITS.items()],
    )


def warm_seconds(options: Options, work: Sequence[str], source: Path = ROOT) -> dict[str, Any]:
    """Time the named `work` of warm.py with the checkout `source`. The sizes are returned too."""
    sizes = {
        "features": options.size(6000, 60),
        "new_rows": options.size(5000, 50),
        "rounds": options.size(3, 1),
    }
    with tempfile.TemporaryDirectory() as folder:
        script, out = Path(__file__).with_name("warm.py"), Path(folder, "seconds.json")
        run(sys.executable, script, out, json.dumps({"names": work, **sizes}), source=source)
        return sizes | json.loads(out.read_text())
