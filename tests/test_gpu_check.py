import gzip
import struct
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement

from benchmarks import gpu_check, gpu_pack
from benchmarks.timing.commands import ROOT, run
from benchmarks.timing.options import Options
from rpvbnn.data.images import load_images

# What docs/clusters.md asks of the offline machine.
THERE = {
    *("torch", "torchvision", "pytorch-lightning", "numpy", "scipy", "pandas", "pyarrow", "numba"),
    *("scikit-learn", "threadpoolctl", "matplotlib", "h5py", "jinja2", "psutil", "pyyaml"),
    *("safetensors", "tqdm"),
}


@pytest.fixture
def images(tmp_path):
    """A folder with both sets, as noise."""
    rng = np.random.default_rng(0)
    for name in ("MNIST", "FashionMNIST"):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for part in ("train", "t10k"):
            pixels, labels = rng.integers(256, size=(100, 28, 28)), np.arange(100) % 10
            for kind, values in (("images-idx3", pixels), ("labels-idx1", labels)):
                header = struct.pack(f">i{values.ndim}i", 0x800 + values.ndim, *values.shape)
                content = header + values.astype(np.uint8).tobytes()
                (folder / f"{part}-{kind}-ubyte").write_bytes(content)
    return tmp_path / "images"


def test_every_dependency_is_packed_or_asked_of_the_machine():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {Requirement(line).name for line in project["dependencies"]}
    assert needed - THERE - {*gpu_pack.WHEELS, *gpu_pack.BUILT} == {"wandb"}


@pytest.mark.parametrize("name", gpu_check.IMAGES)
def test_the_images_are_packed_gzipped_from_whichever_folder_has_them(name, images, tmp_path):
    gpu_pack.pack_images(name, [tmp_path / "empty", images], tmp_path / "packed")
    assert [bool(gzip.decompress(p.read_bytes())) for p in tmp_path.glob("packed/*/*")] == [
        True
    ] * 4
    packed, given = (load_images(name, r, download=False)[0] for r in (tmp_path / "packed", images))
    np.testing.assert_array_equal(packed.features, given.features)


def test_a_command_keeps_the_packages_of_pythonpath(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run(sys.executable, "-c", "import only_here")
    assert (tmp_path / "imported").exists()


def test_a_part_that_runs_out_of_time_keeps_its_figures(tmp_path, monkeypatch):
    def endless(options, device):
        yield "| a figure |"
        time.sleep(60)

    monkeypatch.setitem(gpu_check.PARTS, "endless", endless)
    monkeypatch.setattr(gpu_check, "_SECONDS_A_PART", 1)
    assert not gpu_check.check("endless", Options(None, False), "cpu", tmp_path)
    figures, _, failure = (tmp_path / "endless.md").read_text().partition("This part failed")
    assert "| a figure |" in figures
    assert "stopped after 1 seconds" in failure


@pytest.mark.slow
def test_its_quick_form_runs_without_a_gpu(images, tmp_path):
    folders = ["--data", images, "--out", tmp_path]
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--quick", *folders]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "| With the default, `auto` | cpu |" in printed
    assert "| MNIST's second stage, 1 epochs | 2 |" in printed
    assert "| With `experiment=fashion_mnist`, 500 epochs | cpu | 2 + 2 |" in printed
    assert "| One Lightning job a member |" in printed
    assert {path.stem for path in tmp_path.glob("*.md")} == set(gpu_check.PARTS)
