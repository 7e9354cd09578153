"""Fast, accurate superpixels, as functions and as scikit-learn estimators."""

lazy from . import datasets, export, graph, metrics, plotting, tiling
lazy from ._classification.classifier import SuperpixelClassifier
lazy from ._classification.propagation import SuperpixelPropagation
lazy from ._classification.training_table import make_training_table
lazy from ._core.containers import FeatureImage
lazy from ._core.image_view import ImageView, open_image
lazy from ._core.segmentation import Segmentation
lazy from ._feature_extraction.bag import BagOfSuperpixels
lazy from ._feature_extraction.function import FunctionFeatures
lazy from ._feature_extraction.graph import SuperpixelGraph
lazy from ._feature_extraction.pixel import (
    BandFeatures,
    ContourFeatures,
    LabFeatures,
    TextureFeatures,
)
lazy from ._feature_extraction.pooling import PooledFeatures
lazy from ._feature_extraction.region import SuperpixelFeatures
lazy from ._merging.learned import make_learned_segmenter
lazy from ._merging.merger import RegionMerger
lazy from ._merging.network import MergeNetwork
lazy from ._merging.tree import MergeTree
lazy from ._segmentation.cas import CAS_AS_PRINTED, cas
lazy from ._segmentation.cas_segmenter import CASSegmenter
lazy from ._segmentation.dslic import DSLIC_AS_PRINTED, dslic
lazy from ._segmentation.dslic_segmenter import DSLICSegmenter

__version__ = "0.3.0"

__all__ = [
    "CAS_AS_PRINTED",
    "DSLIC_AS_PRINTED",
    "BagOfSuperpixels",
    "BandFeatures",
    "CASSegmenter",
    "ContourFeatures",
    "DSLICSegmenter",
    "FeatureImage",
    "FunctionFeatures",
    "ImageView",
    "LabFeatures",
    "MergeNetwork",
    "MergeTree",
    "PooledFeatures",
    "RegionMerger",
    "Segmentation",
    "SuperpixelClassifier",
    "SuperpixelFeatures",
    "SuperpixelGraph",
    "SuperpixelPropagation",
    "TextureFeatures",
    "cas",
    "datasets",
    "dslic",
    "export",
    "graph",
    "make_learned_segmenter",
    "make_training_table",
    "metrics",
    "open_image",
    "plotting",
    "tiling",
]
