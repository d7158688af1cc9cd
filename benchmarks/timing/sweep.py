"""The README's sweep, as a whole command."""

import sys
import tempfile
from pathlib import Path

from benchmarks.timing.commands import run
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options


def report(options: Options) -> str:
    dims = f"projection.dim=range(1,{options.size(100, 3)})"
    command = ["train.py", "-m", dims, "trainer.accelerator=cpu"]
    with tempfile.TemporaryDirectory() as folder:
        share = Path(folder, "share")
        sampler = ("-m", "benchmarks.timing.hydra_share", share)
        # The sampled run goes first, and so also fills the caches.
        run(sys.executable, *sampler, *command, f"hydra.sweep.dir='{folder}/sampled'")
        whole = run(sys.executable, *command, f"hydra.sweep.dir='{folder}/timed'")
        in_hydra = float(share.read_text())
    return section(
        "The README's sweep",
        f"`python train.py -m '{dims}'` on the CPU, from start to exit, with the kernels compiled. "
        "Hydra's share comes from sampling the call stack of another run.",
        ["", "Seconds"],
        [["The whole command", figure(whole)], ["In Hydra and OmegaConf", figure(in_hydra)]],
    )
