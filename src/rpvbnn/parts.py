"""Builds the parts that settings name by `_target_`: networks, priors, optimisers and the rest.

A spec is a mapping of `_target_`, a class or its dotted name, and the arguments for it.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from rpvbnn import imports
from rpvbnn.errors import InputError
from rpvbnn.namespaces import native, native_name

TARGET = "_target_"
_HYDRA_KEYS = ("_convert_", "_recursive_")

Spec = dict[str, Any]


def locate(key: str, target: Any) -> Callable[..., Any]:
    """Import the class or function that the setting `key` names."""
    if target is None:
        raise InputError(f"{key} needs a class: set {key}.{TARGET} to its dotted name.")
    if isinstance(target, str) and not target.startswith("rpvbnn."):
        imports.stop_postponing()
    try:
        found = pkgutil.resolve_name(native_name(target)) if isinstance(target, str) else target
    except Exception as error:  # a module of the user's may raise anything
        raise InputError(
            f"{key}: cannot import {target} ({first_line(error)}). Check its spelling, and that "
            "its module is installed or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise InputError(f"{key}: {target} is not a class or a function.")
    return native(found) if isinstance(found, type) else found


def factory(key: str, spec: Mapping[str, Any]) -> partial[Any]:
    """Return the spec's target with its arguments bound. Nested specs are built, as in Hydra."""
    target = locate(key, spec.get(TARGET))
    arguments = {name: value for name, value in spec.items() if name not in (TARGET, "_partial_")}
    if any(isinstance(value, Mapping | list | tuple) for value in arguments.values()):
        from hydra.utils import instantiate

        imports.stop_postponing()
        with blaming(key):
            arguments = instantiate(_with_numbers_as_keys(arguments), _convert_="all")
    arguments = {name: value for name, value in arguments.items() if name not in _HYDRA_KEYS}
    return partial(target, *arguments.pop("_args_", ()), **arguments)


def build(key: str, spec: Mapping[str, Any], /, *arguments: Any, **offers: Any) -> Any:
    """Call the target with `arguments`, its own, and those `offers` that it has a parameter for."""
    make = factory(key, spec)
    with blaming(f"{key}: {name_of(make.func)} cannot be built"):
        return call(make, *arguments, **offers)


def call(function: Callable[..., Any], /, *arguments: Any, **offers: Any) -> Any:
    """Call `function` with `arguments`, and with those `offers` that it has a parameter for."""
    wanted = open_parameters(function)
    return function(*arguments, **{name: offers[name] for name in offers.keys() & wanted})


def open_parameters(function: Callable[..., Any]) -> set[str]:
    """Name the parameters that are not bound yet, with those that a class passes to its bases."""
    if isinstance(function, partial):
        return open_parameters(function.func) - function.keywords.keys()
    names: set[str] = set()
    chain = [function]
    if isinstance(function, type):
        chain = [vars(base)["__init__"] for base in function.__mro__ if "__init__" in vars(base)]
    for one in chain:
        try:
            parameters = inspect.signature(one).parameters.values()
        except ValueError:  # a built-in that has no signature
            break
        names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return names - {"self"}


def name_of(target: Any) -> str:
    """Return the dotted name of a class or function, or that of an instance's class."""
    named = target if hasattr(target, "__qualname__") else type(target)
    return target if isinstance(target, str) else f"{named.__module__}.{named.__qualname__}"


def with_names(value: Any) -> Any:
    """Replace each class or function within `value` by its dotted name."""
    if isinstance(value, Mapping):
        return {key: with_names(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(with_names, value))
    return name_of(value) if callable(value) else value


def vetted(spec: Any, trust: Iterable[Any], ours: Iterable[Any] = ()) -> Any:
    """Replace each `_target_` in a stored spec by a class from the user's `trust` or from `ours`.

    The file can then cause no import. A class is matched by its full name or, as it may have moved
    since it was saved, by its own.
    """
    trusted = [locate("--trust", one) for one in trust]
    if isinstance(spec, list):
        return [vetted(inner, trusted, ours) for inner in spec]
    if isinstance(spec, str) and "${" in spec:  # Hydra would evaluate it
        raise InputError(f"The model's settings hold an interpolation, {spec}. Fit it again.")
    if not isinstance(spec, Mapping):
        return spec
    result = {key: vetted(inner, trusted, ours) for key, inner in spec.items()}
    if TARGET in spec:
        name = str(spec[TARGET])
        own = name.rpartition(".")[2]
        alike = [one for one in trusted if name_of(one).rpartition(".")[2] == own]
        alike += [one for one in ours if name in (name_of(one), _exported_name(one))]
        if not alike:
            raise InputError(
                f"This model is built with {name}, and opening a model imports nothing by itself. "
                f"If you trust that code, name it: --trust {name}, or load(..., trust=[{own}])."
            )
        result[TARGET] = max(alike, key=lambda one: name_of(one) == name)
    return result


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn any error from the user's own code into a one-line message that starts with `what`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} ({first_line(error)}).") from error


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0].rstrip(".:")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _exported_name(target: Any) -> str:
    return f"{target.__module__.rpartition('.')[0]}.{target.__qualname__}"


def _with_numbers_as_keys(value: Any) -> Any:
    """Restore integer keys, such as the epochs in `{0: 8, 4: 1}`, which JSON turns into text."""
    if isinstance(value, Mapping):
        return {
            int(key) if str(key).isdecimal() else key: _with_numbers_as_keys(inner)
            for key, inner in value.items()
        }
    return list(map(_with_numbers_as_keys, value)) if isinstance(value, list | tuple) else value
