"""Array type aliases that state the dtype and the role."""

import numpy as np
from numpy.typing import NDArray

type ImageArray = NDArray[np.number | np.bool_]  # Pixel values in the user's dtype.
type LabelArray = NDArray[np.int32]  # Segment labels; -1 is no-data.
type ClassArray = NDArray[np.generic]  # Class labels in the dtype of `y`.
type MaskArray = NDArray[np.bool_]
type IndexArray = NDArray[np.integer]
type CountArray = NDArray[np.integer]
type FloatArray = NDArray[np.floating]
type ObjectArray = NDArray[np.object_]
