"""Pickles that later releases can open: a format version, migrations and new parameters."""

import dataclasses
import inspect
from functools import cache
from typing import Any, cast

from .._io.metadata import FORMAT_VERSION

_VERSION_KEY = "_format_version"


@cache
def _get_parameter_defaults(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class VersionedState:
    """A mixin that pickles instance attributes with a format version.

    On loading, `_migrate_state` upgrades the state of an earlier version, and constructor
    parameters that are still absent get their defaults.
    """

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        """Edit `state`, which was stored in the earlier format `version`, in place."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), _VERSION_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format version {version}, but this "
                f"release reads up to {FORMAT_VERSION}. Upgrade sklearn-superpixels."
            )
        if version < FORMAT_VERSION:
            self._migrate_state(state, version)
        for field in getattr(self, "__dataclass_fields__", {}).values():
            if field.name not in state and field.default_factory is not dataclasses.MISSING:
                state[field.name] = field.default_factory()
        vars(self).update(_get_parameter_defaults(cast(type, type(self))) | state)
