"""Makes the import of large libraries cheaper, as it takes most of a short command's time."""

import gc
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Modules that our libraries always import, and that a command seldom needs.
POSTPONED = (
    "numpy.f2py",
    "numpy.testing",
    "scipy.spatial.transform",
    "torch._meta_registrations",
    "torch.distributions",
    "torch.hub",
    "torch.masked",
    "torch.quantization",
)
# Its modules import each other in circles, which a change of order can break. So they are postponed
# only in the releases with which tests/test_imports.py has passed.
TORCH_RELEASES = ("2.11.", "2.14.", "2.16.")
# It relies on what PyTorch's modules register as they run, without looking up a name in them.
_COMPILER = "torch._dynamo"


class _Postponer(MetaPathFinder, Loader):
    """Imports each of `POSTPONED` as an empty module, which runs when a name is looked up in it.

    The standard `LazyLoader` would run it too soon: at a second `import`, or for `inspect`.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, ModuleType] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == _COMPILER:
            stop_postponing()
        reloading = target is not None
        if name not in POSTPONED or reloading or (name.startswith("torch.") and not known_torch()):
            return None
        if spec := PathFinder.find_spec(name, path):
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(self.run(module), name)
        self.waiting[module.__name__] = module

    def run(self, module: ModuleType) -> ModuleType:
        if self.waiting.pop(module.__name__, None):
            del vars(module)["__getattr__"]
            importlib.reload(module)
        return module


_POSTPONER = _Postponer()


def known_torch() -> bool:
    """Say whether the PyTorch that is being imported is among `TORCH_RELEASES`."""
    return str(getattr(sys.modules["torch"], "__version__", "")).startswith(TORCH_RELEASES)


def postpone() -> None:
    """Begin to postpone. This is only for a process that runs nothing but a command of ours."""
    sys.meta_path.insert(0, _POSTPONER)


def postponing() -> bool:
    return _POSTPONER in sys.meta_path


def stop_postponing() -> None:
    """Run the modules that are waiting, so that a user's code finds its libraries whole."""
    # A new list, as an import may be going through this one.
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _POSTPONER]
    for module in list(_POSTPONER.waiting.values()):
        _POSTPONER.run(module)


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector for a large import, whose objects it would only find alive."""
    if not gc.isenabled() or gc.get_freeze_count():  # the user has taken charge of it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, without a pass over them
        gc.enable()
