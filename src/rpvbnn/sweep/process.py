"""Changes to the process that libraries force on us, each undone at the end of its block."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute inside the block. This raises if `owner` has no such attribute."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


def importing_from_working_folder() -> AbstractContextManager[None]:
    """Let a `_target_` name a module in the working folder, as it may one beside train.py."""
    return replaced(sys, "path", [*sys.path, str(Path.cwd())])
