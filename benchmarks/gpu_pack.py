"""Pack what `make gpu-check` needs on an offline GPU machine into build/gpu.

python -m benchmarks.gpu_pack [--data DIR ...] [--python VERSION]
"""

import argparse
import gzip
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu_check import IMAGES, PACK
from benchmarks.timing.commands import ROOT
from rpvbnn.data.images import load_images, read_set
from rpvbnn.errors import AbsentDataError, InputError

# What a machine that is set up for PyTorch tends to lack. W&B is too large, and is not needed.
WHEELS = (
    *("annotated-types", "backports.zstd", "chardet", "filelock", "hydra-core", "isal"),
    *("omegaconf", "patsy", "pydantic", "pydantic_core", "python-calamine", "statsmodels"),
    *("typing-inspection", "typing_extensions", "xopen", "zlib-ng"),
)
# These are pure Python, but are published only as source.
BUILT = ("antlr4-python3-runtime", "liac-arff")
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_pack", description=__doc__.splitlines()[0]
    )
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        default=[Path("data")],
        metavar="DIR",
        help="folders that hold the images; a set that is in none is downloaded into the first",
    )
    parser.add_argument(
        "--python", default="3.12", metavar="VERSION", help="that machine's (default: 3.12)"
    )
    arguments = parser.parse_args()
    try:
        for name in IMAGES:
            pack_images(name, arguments.data, PACK / "data")
        pack_wheels(arguments.python, PACK / "wheels")
    except (InputError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    size = sum(path.stat().st_size for path in PACK.rglob("*") if path.is_file())
    print(f"{PACK.relative_to(ROOT)} holds {size / 2**20:.1f} MiB. Copy it with the checkout.")


def pack_images(name: str, roots: Sequence[Path], target: Path) -> None:
    folder = target / IMAGES[name].replace("-", "")
    for path in _image_files(name, roots):
        content = path.read_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        packed = content if path.suffix == ".gz" else gzip.compress(content, 6)
        (folder / path.with_suffix(".gz").name).write_bytes(packed)


def pack_wheels(python: str, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)  # or two versions of a package could meet
    pip = [sys.executable, "-m", "pip", "--quiet"]
    pinned = ["--no-deps", "--constraint", str(ROOT / "constraints.txt")]
    there = ["--only-binary=:all:", f"--python-version={python}"]
    there += [f"--platform={platform}" for platform in _PLATFORMS]
    subprocess.run([*pip, "wheel", *pinned, f"--wheel-dir={target}", *BUILT], check=True)
    subprocess.run([*pip, "download", *pinned, *there, f"--dest={target}", *WHEELS], check=True)


def _image_files(name: str, roots: Sequence[Path]) -> list[Path]:
    for root in roots:
        with suppress(AbsentDataError):
            return list(read_set(name, root))
    load_images(name, roots[0], download=True)
    return list(read_set(name, roots[0]))


if __name__ == "__main__":
    main()
