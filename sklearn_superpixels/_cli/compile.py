"""The `compile` subcommand."""

import time
from copy import deepcopy

import numpy as np
from sklearn.pipeline import make_pipeline

from .._classification.propagation import SuperpixelPropagation
from .._feature_extraction.descriptors import GROUPS
from .._feature_extraction.pixel import ContourFeatures, LabFeatures, TextureFeatures
from .._feature_extraction.region import SuperpixelFeatures
from .._merging.learned import make_learned_segmenter
from .._merging.merger import RegionMerger
from .._segmentation.cas import CAS_AS_PRINTED
from .._segmentation.cas_segmenter import CASSegmenter
from .._segmentation.dslic import DSLIC_AS_PRINTED
from .._segmentation.dslic_segmenter import DSLICSegmenter
from ..datasets import make_scenes
from ..tiling import segment_tiled

BATCH_SIZE = 1000  # Enough small images for the compiled batch loop.
LARGE_REPETITIONS = (20, 20, 1)  # Enough pixels for the strip route, with approximated blocks.


def compile_kernels() -> int:
    """Run each feature on synthetic images, which compiles its kernels into Numba's cache."""
    start = time.perf_counter()
    images, masks = make_scenes(2, (96, 96), ragged=False, random_state=0)
    image = images[0]
    masked = np.where(np.indices(image.shape)[0] > 10, image, np.nan)
    large = np.tile(image, LARGE_REPETITIONS)
    volume = np.stack([masked[..., 0]] * 8)
    steps = [LabFeatures(sigma=1), ContourFeatures(), TextureFeatures()]
    for segmenter_class, preset in (
        (CASSegmenter, CAS_AS_PRINTED),
        (DSLICSegmenter, DSLIC_AS_PRINTED),
    ):
        for n_segments in (8, 400):
            segmentations = segmenter_class(n_segments).fit_transform([image, masked, large])
        for init in (segmentations[0], segmentations[0].centers):
            segmenter_class(init=init, sigma=1).fit([images[1]])
        segmenter_class(20, **preset).fit([image])
        segmenter_class(63, oversampling=0.1).fit([image[:8, :8]])  # Too few clusters are split.
        segmenter_class(50, min_size=150, max_size=260).fit([image, masked])
        segmenter_class(4).fit([image[:16, :16]] * BATCH_SIZE)
        volumes = segmenter_class(20, channel_axis=None).fit_transform([volume])
    features = make_pipeline(*steps).fit_transform([image, masked])
    CASSegmenter(20).fit([*features, deepcopy(features[0])])  # The copy has contiguous channels.
    for batch in (segmentations[:2], volumes):
        SuperpixelFeatures(tuple(GROUPS)).fit_transform(batch)
        RegionMerger(4).fit_transform(batch)
        RegionMerger(distance_threshold=0.3).fit_transform(batch)
    has_gap = np.random.default_rng(0).random(image.shape) < 0.1
    for dtype in (np.float32, np.float64):
        with_gaps = np.where(has_gap, np.nan, image).astype(dtype)
        SuperpixelFeatures(("bands",)).fit_transform(CASSegmenter(20).fit_transform([with_gaps]))
    make_learned_segmenter(10).fit(images, masks).transform(images)
    SuperpixelPropagation().fit_predict(CASSegmenter(20).fit_transform(images), masks)
    segment_tiled(CASSegmenter(200), masked, tile_size=48)
    print(f"Compiled in {time.perf_counter() - start:.0f} s.")
    return 0
