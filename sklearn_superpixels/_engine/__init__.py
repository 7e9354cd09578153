"""The compiled engine behind every segmenter, feature table and merger.

Other packages import only the names below, which take and return plain arrays. Numba, row
padding and the column layout of region tables stay inside this package.
"""

from .balancing import grow_small_regions
from .config import EngineConfig
from .constraints import (
    has_small_regions,
    merge_in_steps,
    refine_above_min_area,
)
from .features import CONTOUR_THRESHOLDS
from .filter_bank import compute_filter_margin, compute_filter_responses
from .kernels.color import FULL_SCALE, OVERSHOOT
from .kernels.filters import N_FILTERS
from .kernels.graphs import add_rows
from .kernels.merge import compute_label_mapping
from .kernels.network import HIDDEN_UNITS, run_network
from .kernels.pairs import make_pair_rows
from .labels import (
    ChannelStatistics,
    RunLengthLabels,
    compute_component_sizes,
    intersect_labels,
    make_adjacency_matrix,
)
from .loading import (
    ChannelRole,
    as_read_only,
    count_luminance_channels,
    make_band_names,
    make_channel_names,
    make_channel_roles,
)
from .motion import estimate_motion
from .planes import FeaturePlanes
from .region_graph import MergeContext, RegionGraph
from .segment import SegmentationResult, segment_images
from .settings import SegmentationSettings, compute_segment_sides, fix_metric
from .source import EngineInput, NamedChannels, compute_structure_map
from .value_range import (
    N_SAMPLES,
    check_value_range,
    compute_value_range,
    get_sample_indices,
    make_low_discrepancy_indices,
    sample_pixels,
)

__all__ = [
    "CONTOUR_THRESHOLDS",
    "FULL_SCALE",
    "HIDDEN_UNITS",
    "N_FILTERS",
    "N_SAMPLES",
    "OVERSHOOT",
    "ChannelRole",
    "ChannelStatistics",
    "EngineConfig",
    "EngineInput",
    "FeaturePlanes",
    "MergeContext",
    "NamedChannels",
    "RegionGraph",
    "RunLengthLabels",
    "SegmentationResult",
    "SegmentationSettings",
    "add_rows",
    "as_read_only",
    "check_value_range",
    "compute_component_sizes",
    "compute_filter_margin",
    "compute_filter_responses",
    "compute_label_mapping",
    "compute_segment_sides",
    "compute_structure_map",
    "compute_value_range",
    "count_luminance_channels",
    "estimate_motion",
    "fix_metric",
    "get_sample_indices",
    "grow_small_regions",
    "has_small_regions",
    "intersect_labels",
    "make_adjacency_matrix",
    "make_band_names",
    "make_channel_names",
    "make_channel_roles",
    "make_low_discrepancy_indices",
    "make_pair_rows",
    "merge_in_steps",
    "refine_above_min_area",
    "run_network",
    "sample_pixels",
    "segment_images",
]
