"""Writes that either happen whole or leave the old content in place."""

import contextlib
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path


def write_file(path: Path, content: bytes | str, *, like: Path | None = None) -> None:
    """Create or replace the file `path`. It keeps its mode and owners, or gets those of `like`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with draft.open("wb") as file:
            _copy_access(like or path, draft)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with other processes in a folder, where its file system has locks."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _copy_access(source: Path, target: Path) -> None:
    # There may be no old file, and not every user or file system may set these.
    with contextlib.suppress(OSError):
        old = source.stat()
        target.chmod(stat.S_IMODE(old.st_mode))
        if sys.platform != "win32":
            os.chown(target, -1, old.st_gid)
            os.chown(target, old.st_uid, -1)
