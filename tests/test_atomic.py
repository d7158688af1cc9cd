import os

import pytest

from rpvbnn.atomic import write_file


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    write_file(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_file(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode(tmp_path, mode):
    write_file(path := tmp_path / "a", "old")
    path.chmod(mode)
    write_file(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)
