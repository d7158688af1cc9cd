import os

import pytest

from rpvbnn.atomic import write_file, write_folder


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    write_file(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_file(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(name, error=None):
        with write_folder(tmp_path / "folder") as draft:
            (draft / name).touch()
            if error:
                raise error

    write("first")
    write("second")
    with pytest.raises(KeyboardInterrupt):
        write("third", KeyboardInterrupt)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "second"]
