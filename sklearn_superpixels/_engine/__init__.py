"""The compiled engine behind every segmenter, feature table and merger.

Other packages import only the names below, which take and return plain arrays. Numba, row
padding and the column layout of region tables stay inside this package.
"""

lazy from .filters.channels import is_finite_float32
lazy from .filters.color import (
    CLIPPED_TAILS,
    COMPRESSED_TAILS,
    FULL_SCALE,
    OVERSHOOT,
    STRETCHED_TAILS,
)
lazy from .filters.features import CONTOUR_THRESHOLDS
lazy from .filters.loading import (
    ChannelRole,
    as_read_only,
    count_luminance_channels,
    make_band_names,
    make_channel_names,
    make_channel_roles,
)
lazy from .filters.missing import fill_missing_bands
lazy from .filters.planes import FeaturePlanes
lazy from .filters.value_range import (
    N_SAMPLES,
    check_value_range,
    compute_value_range,
    get_sample_indices,
    make_low_discrepancy_indices,
    sample_pixels,
)
lazy from .regions.agglomeration import MeanGraph, agglomerate, contract_means
lazy from .regions.bounds import NO_BOUNDS, AreaBounds, enforce_area_bounds
lazy from .regions.components import join_nodes, offset_labels
lazy from .regions.filter_bank import compute_filter_margin, compute_filter_responses
lazy from .regions.graphs import add_rows
lazy from .regions.islands import compute_component_sizes, label_mask
lazy from .regions.merge import compute_label_mapping
lazy from .regions.motion import estimate_motion
lazy from .regions.network import HIDDEN_UNITS, run_network
lazy from .regions.overlaps import sum_overlaps
lazy from .regions.pairs import make_pair_rows
lazy from .regions.run_length import (
    ChannelStatistics,
    RunLengthLabels,
    intersect_labels,
    make_adjacency_matrix,
)
lazy from .regions.runs import overlay_runs
lazy from .regions.texture import N_FILTERS
lazy from .regions.tracking import compute_log_residual, match_ids, move_regions
lazy from .segmentation.constraints import has_small_regions, merge_in_steps
lazy from .segmentation.plan import compute_segment_sides
lazy from .segmentation.region_graph import MergeContext, RegionGraph
lazy from .segmentation.segment import SegmentationResult, segment_images
lazy from .segmentation.settings import SegmentationSettings
lazy from .segmentation.shared_metric import MetricSample, fix_metric, measure_metric
lazy from .segmentation.source import EngineInput, NamedChannels, compute_structure_map

__all__ = [
    "CLIPPED_TAILS",
    "COMPRESSED_TAILS",
    "CONTOUR_THRESHOLDS",
    "FULL_SCALE",
    "HIDDEN_UNITS",
    "NO_BOUNDS",
    "N_FILTERS",
    "N_SAMPLES",
    "OVERSHOOT",
    "STRETCHED_TAILS",
    "AreaBounds",
    "ChannelRole",
    "ChannelStatistics",
    "EngineInput",
    "FeaturePlanes",
    "MeanGraph",
    "MergeContext",
    "MetricSample",
    "NamedChannels",
    "RegionGraph",
    "RunLengthLabels",
    "SegmentationResult",
    "SegmentationSettings",
    "add_rows",
    "agglomerate",
    "as_read_only",
    "check_value_range",
    "compute_component_sizes",
    "compute_filter_margin",
    "compute_filter_responses",
    "compute_label_mapping",
    "compute_log_residual",
    "compute_segment_sides",
    "compute_structure_map",
    "compute_value_range",
    "contract_means",
    "count_luminance_channels",
    "enforce_area_bounds",
    "estimate_motion",
    "fill_missing_bands",
    "fix_metric",
    "get_sample_indices",
    "has_small_regions",
    "intersect_labels",
    "is_finite_float32",
    "join_nodes",
    "label_mask",
    "make_adjacency_matrix",
    "make_band_names",
    "make_channel_names",
    "make_channel_roles",
    "make_low_discrepancy_indices",
    "make_pair_rows",
    "match_ids",
    "measure_metric",
    "merge_in_steps",
    "move_regions",
    "offset_labels",
    "overlay_runs",
    "run_network",
    "sample_pixels",
    "segment_images",
    "sum_overlaps",
]
