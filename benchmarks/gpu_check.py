"""Test rpvbnn on this machine's GPU, and write its tables for docs/performance.md.

python -m benchmarks.gpu_check [PART ...] [--out DIR] [--data DIR] [--quick]

It needs no network and no installation: until it has unpacked the wheels of `make gpu-pack`, it
imports only the standard library. Each part is stopped before ten minutes are over.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn
from xml.etree import ElementTree

from benchmarks.timing.commands import ROOT, python_path, run
from benchmarks.timing.markdown import figure, hardware, row, section
from benchmarks.timing.options import Options

PACK = ROOT / "build" / "gpu"
IMAGES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST"}
# With the start of Python and of CUDA, this is under ten minutes.
_SECONDS_A_PART = 540
_TESTS = ("tests/engines", "tests/sweep/test_gpu_runs.py", "tests/training/test_rounds.py")
_REHEARSED = ("-k", "uncovered or steepest or float32")
_SHRUNK = (
    *("averaging.max_dim=8", "averaging.search_members=2", "averaging.refit_members=2"),
    *("trainer.max_epochs=1", "elbo.max_samples=2", "elbo.tie_factor=1"),
)


def engines(options: Options, device: str) -> Iterator[str]:
    """Test the kernels, the CUDA graph and whole runs against autograd and the CPU engine."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *_TESTS]
    command += _REHEARSED if options.quick else ("-m", "gpu")
    if find_spec("xdist") and not options.quick:  # compiling the kernels takes most of the time
        command += ["-n", "auto", "--maxprocesses", "8"]
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "tests.xml")
        done = subprocess.run(
            [*command, f"--junitxml={record}"],
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=sys.stderr,
        )
        cases = list(ElementTree.parse(record).iter("testcase"))
    failed = [c.attrib["name"] for c in cases if {"failure", "error"} & {e.tag for e in c}]
    skipped = sum(case.find("skipped") is not None for case in cases)
    counts = [len(cases) - len(failed) - skipped, len(failed), skipped]
    note = "The GPU engine against autograd in float64, and whole runs against the CPU's."
    yield section("Tests on a GPU", note, ["Passed", "Failed", "Skipped"], [[*map(str, counts)]])
    if done.returncode:
        raise SystemExit(f"pytest ended with status {done.returncode}. {', '.join(failed)}")


def sweep(options: Options, device: str) -> Iterator[str]:
    """Time the README's sweep on each device."""
    dims = f"projection.dim=range(1,{options.size(100, 3)})"
    turns = {
        "On the CPU, a first run": ("cpu",),
        "On the GPU, a first run": (device,),
        "On the CPU": ("cpu",),
        "On the GPU": (device,),
        "With the default, `auto`": ("auto",),
        "On the GPU, with `method=evidence`": (device, "method=evidence"),
    }
    commands = {name: (where, "-m", dims, *more) for name, (where, *more) in turns.items()}
    shown = dict(list(commands.items())[-2:]) if options.quick else commands
    yield from _commands("The README's sweep on a GPU", f"-m '{dims}'", shown)


def images(name: str, options: Options, device: str) -> Iterator[str]:
    """Time the whole method on a set of images, with its defaults and with the paper's epochs."""
    more = (f"data.root='{options.data}'", *_SHRUNK * options.quick)
    commands = {
        "With the defaults": (device, f"data={name}", *more),
        f"With `experiment={name}`, 500 epochs": (device, f"experiment={name}", *more),
    }
    yield from _commands(f"{IMAGES[name]} on a GPU", f"data={name}", commands)


def _timing(name: str, options: Options, device: str) -> Iterator[str]:
    from benchmarks.timing import gpu

    yield getattr(gpu, name)(options, device)


# Each yields lines of Markdown as it measures them.
PARTS: dict[str, Callable[[Options, str], Iterator[str]]] = {
    "engines": engines,
    "sweep": sweep,
    "stages": partial(_timing, "stages"),
    **{name: partial(images, name) for name in IMAGES},
    "steps": partial(_timing, "steps"),
}


def main() -> None:
    arguments = _parser().parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        sys.exit(f"error: There is no part {unknown[0]}. The parts are {', '.join(PARTS)}.")
    data = arguments.data
    if (PACK / "data").is_dir() and not data.is_dir():
        data = PACK / "data"
    options = Options(data.absolute(), arguments.quick)
    with tempfile.TemporaryDirectory() as site:
        _make_importable(Path(site))
        device = _device(options)
        arguments.out.mkdir(parents=True, exist_ok=True)
        parts = arguments.parts or PARTS
        failed = [part for part in parts if not check(part, options, device, arguments.out)]
    if failed:
        sys.exit(f"error: These parts failed: {', '.join(failed)}.")


def check(part: str, options: Options, device: str, out: Path) -> bool:
    """Print a part's figures and write them to PART.md. Those before a failure are kept."""
    with (out / f"{part}.md").open("w") as file:

        def say(text: str) -> None:
            for stream in (file, sys.stdout):
                print(text, file=stream, flush=True)

        say(f"`make gpu-check ARGS={part}` on {hardware()}.\n")
        if options.quick:
            say(
                f"The work was shrunk by `--quick` and ran on {device}: the figures mean nothing.\n"
            )
        handler = signal.signal(signal.SIGALRM, _out_of_time)
        signal.alarm(_SECONDS_A_PART)
        try:
            for text in PARTS[part](options, device):
                say(text)
        except (Exception, SystemExit):  # time on a GPU is scarce, so the other parts still run
            say(f"\n**This part failed.**\n\n```\n{traceback.format_exc()}```\n")
            return False
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, handler)
    print()
    return True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check", description=__doc__.splitlines()[0]
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("outputs", "gpu-check"),
        metavar="DIR",
        help="the folder for each PART.md (default: %(default)s)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("data"),
        metavar="DIR",
        help="the folder of the images (default: data); if it is absent, the packed ones are read",
    )
    parser.add_argument(
        "--quick", action="store_true", help="shrink the work, and without a GPU use the CPU"
    )
    return parser


def _make_importable(site: Path) -> None:
    """Give this process and its children the checkout and, unless it is installed, the wheels."""
    if not any(metadata.distributions(name="rpvbnn")):
        wheels = sorted(PACK.glob("wheels/*.whl"))
        if not wheels:
            sys.exit(
                "error: rpvbnn is not installed, and there is no build/gpu from make gpu-pack."
            )
        version = "{}.{}".format(*sys.version_info)
        tags = {wheel.stem.split("-")[-2] for wheel in wheels}
        if not tags <= {"none", "abi3", f"cp{version.replace('.', '')}"}:
            cure = f"make gpu-pack ARGS='--python {version}'"
            sys.exit(f"error: The wheels in build/gpu are for another Python. Run {cure}")
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
    sys.path[:0] = folders = [str(ROOT / "src"), str(site)]
    os.environ["PYTHONPATH"] = python_path(*folders)


def _device(options: Options) -> str:
    from rpvbnn.devices import resolve_device

    device = resolve_device("auto").type
    if device == "cpu" and not options.quick:
        sys.exit("error: There is no GPU that PyTorch can use. --quick rehearses on the CPU.")
    return device


def _out_of_time(*ignored: Any) -> NoReturn:
    raise SystemExit(f"It was stopped after {_SECONDS_A_PART} seconds.")


def _commands(title: str, shown: str, commands: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Tabulate runs of train.py. A command is an accelerator, and then its arguments."""
    note = f"`python train.py {shown} logger=none`, from start to exit. Kernels may compile."
    yield section(title, note, ["", "Engine", "Members", "Seconds", "Test accuracy"], [])
    for name, (accelerator, *arguments) in commands.items():
        arguments += [f"trainer.accelerator={accelerator}", "logger=none"]
        with tempfile.TemporaryDirectory() as folder:
            seconds = run(sys.executable, "train.py", *arguments, f"hydra.sweep.dir='{folder}'")
            summary = json.loads(Path(folder, "summary.json").read_bytes())
        members = " + ".join(str(stage["members"]) for stage in summary["stages"])
        accuracy = f"{summary['test']['accuracy']:.2%}"
        yield row([name, summary["engine"], members, figure(seconds), accuracy])
        if summary["engine"] == "autograd":
            command = shlex.join(["python", "train.py", *arguments])
            raise SystemExit(f"The fused engine fell back to autograd in {command}")


if __name__ == "__main__":
    main()
