import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpvbnn.errors import InputError
from rpvbnn.sweep.main import train
from rpvbnn.sweep.merge import average_folders
from rpvbnn.sweep.rerun import rerun_folder
from tests.release import surface

HERE = Path(__file__).parent
RELEASE = HERE.parent / "release" / "0.1.0"


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_folder_is_read_and_its_checkpoint_continued(run, trained, version):
    """These files were written with their formats. Never regenerate them."""
    shutil.copytree(HERE / f"folder_v{version}", run.folder)
    average_folders([run.folder], None, [], False)
    expected = pd.read_csv(HERE / f"folder_v{version}_members.csv")
    names = ["stage", "family", "dim"]
    assert run.members[names].equals(expected[names])
    np.testing.assert_allclose(run.members.elbo, expected.elbo, rtol=1e-4)
    assert [(members[0].stage, epoch) for members, epoch in trained] == [(2, 2)]


@pytest.fixture
def resume(run):
    """Repeats the command of the first release's guided sweep, on a copy of its folder."""
    shutil.copytree(RELEASE / "guided", run.folder)
    min(run.folder.glob("results/s1*")).unlink()
    place = [f"data.path={RELEASE / 'table.csv'}", f"hydra.sweep.dir={run.folder}", "logger=none"]
    return lambda *more: train([*surface.SWEEP, *surface.GUIDED, *place, *more])


def assert_as_released(run):
    surface.assert_same_members(run.folder, RELEASE / "guided")


@pytest.mark.slow
def test_the_first_releases_command_goes_on_with_the_stored_settings(run, resume, caplog):
    for _ in range(2):  # the second finds the folder in today's format
        caplog.clear()
        resume()
        assert_as_released(run)
        assert "stored settings: " in caplog.text
        assert "weighting.isolate is false, not true" in caplog.text
    with pytest.raises(InputError, match="holds a different sweep"):
        resume("trainer.lr=0.5")


@pytest.mark.slow
def test_it_does_so_under_hydras_own_sweeper(run, resume):
    resume("hydra/sweeper=basic", "hydra/launcher=basic")
    assert_as_released(run)


@pytest.mark.slow
def test_the_first_releases_run_is_repeated_as_it_was(run):
    rerun_folder(RELEASE / "guided", run.folder, [f"data.path={RELEASE / 'table.csv'}"])
    assert_as_released(run)
