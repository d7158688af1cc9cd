import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from rpvbnn.sweep.merge import average_folders

HERE = Path(__file__).parent


def test_a_version_1_folder_is_read_and_its_checkpoint_continued(run, trained):
    shutil.copytree(HERE / "folder_v1", run.folder)
    average_folders([run.folder], None, [], False)
    expected, names = pd.read_csv(HERE / "folder_v1_members.csv"), ["stage", "family", "dim"]
    assert run.members[names].equals(expected[names])
    np.testing.assert_allclose(run.members.elbo, expected.elbo, rtol=1e-4)
    assert [(members[0].stage, epoch) for members, epoch in trained] == [(2, 2)]
