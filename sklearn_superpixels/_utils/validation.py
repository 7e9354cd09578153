"""Validation of parameter values, with errors that name the parameter and the value."""

import importlib
import math
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

from .arrays import FloatArray

# The built-in types come first, because an abstract class takes ten times as long to check.
_INTEGERS, _REALS = (int, Integral), (float, int, Real)


def check_int(value: Any, name: str, minimum: int, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise InvalidParameter(f"{name} must be an integer >= {minimum}; got {value!r}.")
    if int(value) < minimum:
        raise InvalidParameter(f"{name} must be >= {minimum}; got {value!r}.")
    if int(value) > maximum:
        raise InvalidParameter(f"{name} must be <= {maximum}; got {value!r}.")
    return int(value)


def check_real(
    value: Any, name: str, minimum: float, maximum: float = math.inf, *, strict: bool = False
) -> float:
    """Check for a finite number from `minimum` (excluded if `strict`) to `maximum`."""
    is_number = isinstance(value, _REALS) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not minimum <= value <= maximum or (strict and value == minimum):
        lower = f"> {minimum:g}" if strict else f">= {minimum:g}"
        upper = f" and <= {maximum:g}" if maximum < math.inf else ""
        raise InvalidParameter(f"{name} must be a finite number {lower}{upper}; got {value!r}.")
    return float(value)


def check_bool(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidParameter(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidParameter(
            f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}."
        )
    return value


def check_numbers(value: Any, name: str, expected: str) -> FloatArray:
    """Convert `value` to finite floats. `expected` describes valid values in the error."""
    try:
        numbers = np.asarray(value, dtype=np.float64)
    except TypeError, ValueError:
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise InvalidParameter(f"{name} must be {expected}; got {value!r}.")
    return numbers


def check_spacing(spacing: Any, ndim: int) -> tuple[float, float, float]:
    """Return the pixel size along (z, y, x), in units of the smaller of y and x."""
    if spacing is None:
        return 1.0, 1.0, 1.0
    expected = f"{ndim} positive numbers within a factor of 1e6, one for each spatial axis"
    sizes = check_numbers(spacing, "spacing", expected)
    if sizes.shape != (ndim,) or sizes.min() <= 0 or sizes.max() > 1e6 * sizes.min():
        raise InvalidParameter(f"spacing must be {expected}; got {spacing!r}.")
    z, y, x = (1.0, *(sizes / sizes[-2:].min()).tolist())[-3:]
    return z, y, x


class InvalidParameter(ValueError, TypeError):
    """A parameter of the wrong type or value. It has both base classes, as in scikit-learn."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package. Unlike `lazy import`, a failure names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.split('.')[0]}, which comes with the '{extra}' extra: "
            f'in a clone of sklearn-superpixels, run pip install ".[{extra}]"'
        ) from error
