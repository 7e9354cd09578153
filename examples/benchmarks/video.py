"""Label stability with ``init=previous``, on synthetic videos made from BSDS500 `val`."""

import numpy as np
from common import parse_data_directory, print_header, print_row, time_alternately
from scipy import ndimage

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, datasets
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

N_FRAMES, N_SEGMENTS, SIDE, NOISE = 11, 200, 250, 2
# The shift in pixels, the rotation in radians and the relative zoom, per frame.
MOTIONS = {
    "Static": ((0, 0), 0, 0),
    "Pan, 3.6 pixels a frame": ((2, 3), 0, 0),
    "Rotation and zoom": ((0, 0), 0.012, 0.008),
}


def move_camera(array, motion, time, order=0):
    """Return the view at `time` of a 2-D array, whose center the first view shows."""
    shift, angle, zoom = (np.multiply(each, time) for each in motion)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / (
        1 + zoom
    )
    offset = np.array(array.shape) // 2 + shift - matrix @ [SIDE // 2, SIDE // 2]
    return ndimage.affine_transform(array, matrix, offset, (SIDE, SIDE), order=order, cval=-1)


def make_frame(image, motion, time):
    bands = [move_camera(band, motion, time, order=1) for band in np.moveaxis(image, 2, 0)]
    return rng.normal(np.dstack(bands), NOISE).clip(0, 255).astype(np.uint8)


def measure_video(segmenter_class, image, truths, motion):
    results = [None]
    for time in range(N_FRAMES):
        frames = [make_frame(image, motion, time)]
        warm, cold = segmenter_class(N_SEGMENTS, init=results[-1]), segmenter_class(N_SEGMENTS)
        results += warm.fit_transform(frames)
    expected = move_camera(results[1].labels, motion, time)
    truths = [move_camera(truth.astype(int), motion, time) for truth in truths]
    seconds = time_alternately(lambda: warm.fit(frames), lambda: cold.fit(frames), repeats=3)
    return (
        (expected == results[-1].labels)[expected >= 0].mean(),
        achievable_segmentation_accuracy(truths, results[-1]),
        cold.score(frames, [truths]),
        seconds[0] / seconds[1],
    )


rng = np.random.default_rng(0)
images, targets = datasets.load_bsds500(parse_data_directory(__doc__) / "bsds500", return_X_y=True)
print_header("Motion", "Method", "Labels kept", "ASA", "ASA without `init`", "Relative time")
for name, motion in MOTIONS.items():
    for method, segmenter_class in {"CAS": CASSegmenter, "dSLIC": DSLICSegmenter}.items():
        scenes = zip(images[::5], targets[::5], strict=True)
        kept, warm_asa, cold_asa, time_ratio = np.mean(
            [measure_video(segmenter_class, *scene, motion) for scene in scenes], axis=0
        )
        print_row(
            name, method, f"{kept:.3f}", f"{warm_asa:.4f}", f"{cold_asa:.4f}", f"{time_ratio:.1f}x"
        )
