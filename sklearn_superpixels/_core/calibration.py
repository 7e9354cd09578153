"""What a model's training images stated about their values, and the check of later images."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._io.georeferencing import compute_pixel_size, is_geographic
from .._io.metadata import ImageProperties
from .._utils.validation import import_extra
from .persistence import VersionedState

# By property: the one value of a band property, or the lowest and highest of a size.
type Calibration = dict[str, Any]

BAND_PROPERTIES = ("band_names", "scales", "offsets")
SIZE_PROPERTIES = ("pixel_size", "spacing")
MAX_SIZE_RATIO = 1.2  # Scanners of one magnification differ by less, and pyramid levels by more.
_EARTH_RADIUS = 6_371_000.0  # In meters.
_FIXES = frozendict(
    band_names="Put its bands in that order, with those names or without any",
    scales="Convert its values to that scale, and pass them as an array",
    offsets="Convert its values to that offset, and pass them as an array",
)


class Calibrated(VersionedState):
    """A mixin for the estimators whose `fit` stores `calibration_`."""

    calibration_: Calibration

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        if any(name.endswith("_") and not name.startswith("_") for name in state):  # Fitted.
            state["calibration_"] = {}


def _get_property(image: ImageProperties, name: str, spacing: Any) -> Any:
    """Return a property of `image`, with a georeferenced pixel size in meters."""
    if name == "spacing":
        return getattr(image, "spacing", None) if spacing is None else spacing
    if name != "pixel_size" or not (image.crs and image.transform):
        return getattr(image, name)
    factor = import_extra("rasterio", "io").CRS.from_wkt(image.crs).units_factor[1]
    factor *= _EARTH_RADIUS if is_geographic(image.crs) else 1
    return tuple(size * factor for size in compute_pixel_size(image.transform))


def _check_bands(name: str, actual: Any, expected: Any, subject: str, origin: str) -> None:
    if len(actual) != len(expected):
        return  # The estimator reports the number of channels, and takes gray among color.
    if name == "band_names":
        is_equal = [each.casefold() for each in actual] == [each.casefold() for each in expected]
    else:
        is_equal = np.allclose(actual, expected, rtol=1e-6, atol=0)
    if not is_equal:
        raise ValueError(f"{subject} has {name}={actual}, but {origin} {expected}. {_FIXES[name]}.")


def fit_calibration(
    images: Iterable[ImageProperties], names: Iterable[str], spacing: Any = None
) -> Calibration:
    """Collect the properties `names` from the images that state them. Bands must agree."""
    calibration: Calibration = {}
    for position, image in enumerate(images):
        for name in names:
            if (value := _get_property(image, name, spacing)) is None:
                continue
            if name in BAND_PROPERTIES:
                known, subject = calibration.get(name, ()), f"The image at position {position}"
                _check_bands(name, value, known, subject, "an earlier one has")
                calibration[name] = max(known, value, key=len)
            else:
                sizes = [each for each in calibration.get(name, ()) if len(each) == len(value)]
                bounds = np.sort([value, *sizes], axis=0)[[0, -1]]
                calibration[name] = tuple(map(tuple, bounds.tolist()))
    return calibration


def check_calibration(
    calibration: Mapping[str, Any], image: ImageProperties, spacing: Any = None
) -> None:
    """Raise a ValueError if `image` states a property that differs from `calibration`."""
    for name, expected in calibration.items():
        if (actual := _get_property(image, name, spacing)) is None:
            continue
        if name in BAND_PROPERTIES:
            _check_bands(name, actual, expected, "The image", "the images in fit had")
        elif len(actual) == len(expected[0]):
            low, high = expected
            if max(*np.divide(low, actual), *np.divide(actual, high)) > MAX_SIZE_RATIO:
                raise ValueError(
                    f"The image has the pixel size {tuple(actual)}, but the images in fit had "
                    f"{low if low == high else f'{low} to {high}'}, and the model depends on it. "
                    "Resample the image, or fit on images of both sizes."
                )
