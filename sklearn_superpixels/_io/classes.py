"""Classes in a raster: codes with names and colors."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
lazy from xml.etree import ElementTree

import numpy as np

from .._utils.arrays import IndexArray
from .._utils.validation import InvalidParameter

type Color = tuple[int, int, int]

MAX_CLASSES = 65535
GOLDEN_RATIO = 0.618034


def make_color(index: int) -> Color:
    """Return a color that differs in hue or brightness from those of nearby indices."""
    hue, value = (0.58 + index * GOLDEN_RATIO) % 1, (0.95, 0.75, 0.55)[index // 5 % 3]
    red, green, blue = (round(255 * each) for each in colorsys.hsv_to_rgb(hue, 0.8, value))
    return red, green, blue


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OSTU"


class Legend(NamedTuple):
    """The classes of a raster, in order."""

    codes: IndexArray  # uint8 or uint16, whose maximum marks no-data.
    names: list[str]

    @classmethod
    def from_names(cls, names: Sequence[Any], codes: Any = None) -> Legend:
        """Make a legend. The default `codes` count from 0."""
        codes = np.arange(len(names)) if codes is None else np.asarray(codes)
        if len(names) > MAX_CLASSES:
            raise InvalidParameter(f"A raster holds {MAX_CLASSES} text classes; got {len(names)}.")
        texts = [name.decode() if isinstance(name, bytes) else str(name) for name in names]
        if invalid := [text for text in texts if not text.replace("\xa0", " ").isprintable()]:
            raise InvalidParameter(
                f"The class {invalid[0]!r} has a character that is not printable."
            )
        return cls(codes.astype(np.uint8 if codes.max(initial=0) < 255 else np.uint16), texts)

    @property
    def nodata(self) -> int:
        return int(np.iinfo(self.codes.dtype).max)

    @property
    def colors(self) -> dict[int, Color]:
        return {code: make_color(index) for index, code in enumerate(self.codes.tolist())}

    @property
    def tags(self) -> dict[str, str]:
        """The names as metadata of a band, which stay with the file."""
        return {f"CLASS_{code}": name for code, name in zip(self.codes, self.names, strict=True)}

    def write_categories(self, path: Path) -> None:
        """Add the names to the sidecar file of `path`, where GDAL and QGIS look for them."""
        sidecar = Path(f"{path}.aux.xml")
        root = ElementTree.fromstring(sidecar.read_bytes() if sidecar.exists() else "<PAMDataset/>")
        band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
        categories = ElementTree.SubElement(band, "CategoryNames")
        names = dict(zip(self.codes.tolist(), self.names, strict=True))
        for code in range(max(names, default=0) + 1):
            ElementTree.SubElement(categories, "Category").text = names.get(code, "")
        sidecar.write_text(ElementTree.tostring(root, "unicode"), "utf-8")


def _is_text_present(value: Any) -> bool:
    if (
        not isinstance(value, str | bytes)
        and value is not None
        and str(value) not in ("nan", "<NA>")
    ):
        raise InvalidParameter(f"A raster holds numbers or text, but the values hold {value!r}.")
    return isinstance(value, str | bytes)


def encode_text(values: np.ndarray) -> tuple[np.ndarray, Legend]:
    """Return the code of each text in `values`, sorted from 0. Masked, None and NaN are no-data."""
    texts, is_present = np.asarray(values), ~np.ma.getmaskarray(values)
    if texts.dtype.kind == "O":
        is_present &= np.frompyfunc(_is_text_present, 1, 1)(texts).astype(bool)
    texts = texts[is_present]
    starts = np.flatnonzero(np.append(len(texts) > 0, texts[1:] != texts[:-1]))  # Of runs.
    names, indices = np.unique(texts[starts], return_inverse=True)
    legend = Legend.from_names(names.tolist())
    codes = np.full(values.shape, legend.nodata, legend.codes.dtype)
    codes[is_present] = legend.codes[indices].repeat(np.diff(starts, append=len(texts)))
    return codes, legend
