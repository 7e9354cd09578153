"""Fast, accurate superpixels, as functions and as scikit-learn estimators."""

from . import datasets, export, graph, metrics, plotting, tiling
from ._classification.classifier import SuperpixelClassifier
from ._classification.propagation import SuperpixelPropagation
from ._core.containers import FeatureImage, Segmentation
from ._feature_extraction.bag import BagOfSuperpixels
from ._feature_extraction.function import FunctionFeatures
from ._feature_extraction.graph import SuperpixelGraph
from ._feature_extraction.pixel import BandFeatures, ContourFeatures, LabFeatures, TextureFeatures
from ._feature_extraction.pooling import PooledFeatures
from ._feature_extraction.region import SuperpixelFeatures
from ._merging.merger import RegionMerger, make_learned_segmenter
from ._merging.network import MergeNetwork
from ._merging.tree import MergeTree
from ._segmentation.cas import CAS_AS_PRINTED, CASSegmenter, cas
from ._segmentation.dslic import DSLIC_AS_PRINTED, DSLICSegmenter, dslic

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
    "metrics",
    "plotting",
    "tiling",
]
