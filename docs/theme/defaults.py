"""Shows a default that comes from the settings as its value, in the API reference."""

from operator import attrgetter
from typing import Any

import griffe

from rpvbnn.settings import ModelSettings, Settings

_SOURCES = {"_DEFAULT": Settings(), "DEFAULTS": ModelSettings()}


class Defaults(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **rest: Any) -> None:
        for parameter in func.parameters:
            source, _, key = str(parameter.default).partition(".")
            if key and source in _SOURCES:
                parameter.default = repr(attrgetter(key)(_SOURCES[source]))
