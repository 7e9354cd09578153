"""The public functions and estimators, small and large, against their nearest peers."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from common import (
    make_mosaic,
    parse_data_directory,
    print_header,
    print_row,
    run_fast_slic,
    run_skimage_slic,
    time_alternately,
)
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster
from skimage import color, exposure, feature, filters, graph, measure, segmentation, util
from skimage.metrics import contingency_table
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.linear_model import RidgeClassifier
from threadpoolctl import threadpool_limits

import sklearn_superpixels as sp
from sklearn_superpixels import metrics, plotting, tiling

PROPERTIES = ("area", "centroid", "intensity_mean", "intensity_std", "eccentricity", "perimeter")


def make_plot_job(draw):
    def run():
        figure, ax = plt.subplots()
        draw(ax)
        figure.canvas.draw()
        plt.close(figure)

    return run


def make_comparisons(image, truth, count):
    """Return the name of our function, the name of its peer, and a job for each."""
    [superpixels] = sp.CASSegmenter(count).fit_transform([image])
    labels, ids, values = superpixels.labels, np.arange(count), np.arange(count) / count
    features, merger = (
        sp.SuperpixelFeatures().fit([superpixels]),
        sp.RegionMerger(count // 4).fit([superpixels]),
    )
    [tree], gray, tile = (
        merger.merge_trees([superpixels]),
        image[..., 1].copy(),
        min(len(image) // 2, 1024),
    )
    linkage, classes, rag = tree.linkage, truth % 5, graph.rag_mean_color(image, labels + 1)
    model = sp.SuperpixelClassifier(RidgeClassifier()).fit([superpixels], [classes])
    bag, lazy = sp.BagOfSuperpixels().fit([superpixels]), da.from_array(image, (tile, tile, 3))

    def make_peer_table():
        columns = measure.regionprops_table(labels + 1, image, properties=PROPERTIES)
        return np.transpose(list(columns.values()))

    def fit_peer_classifier():
        return RidgeClassifier().fit(
            make_peer_table(), contingency_table(labels, classes).toarray().argmax(axis=1)
        )

    def merge_with_sklearn():
        means = np.transpose(
            [ndimage.mean(band, labels, ids) for band in np.moveaxis(color.rgb2lab(image), 2, 0)]
        )
        grouping = AgglomerativeClustering(count // 4, connectivity=sp.graph.adjacency(superpixels))
        return grouping.fit_predict(means)[labels]

    def run_slic_on_blocks():
        each = max(1, count // lazy.npartitions)
        return lazy.map_blocks(run_skimage_slic, each, drop_axis=2, dtype=int).compute(
            scheduler="sync"
        )

    def scale_green_band(pixels):
        return pixels[..., 1] / 255

    ridge, vocabulary = fit_peer_classifier(), KMeans(64, n_init=1).fit(make_peer_table())
    return [
        ("`cas`", "fast-slic", lambda: sp.cas(image, count), lambda: run_fast_slic(image, count)),
        (
            "`dslic`",
            "fast-slic",
            lambda: sp.dslic(image, count),
            lambda: run_fast_slic(image, count),
        ),
        (
            "`CASSegmenter`",
            "fast-slic",
            lambda: sp.CASSegmenter(count).fit_transform([image]),
            lambda: run_fast_slic(image, count),
        ),
        (
            "`DSLICSegmenter`",
            "fast-slic",
            lambda: sp.DSLICSegmenter(count).fit_transform([image]),
            lambda: run_fast_slic(image, count),
        ),
        (
            "`LabFeatures`",
            "`rgb2lab`",
            lambda: sp.LabFeatures().transform([image]),
            lambda: color.rgb2lab(image),
        ),
        (
            "`BandFeatures`",
            "`rescale_intensity`",
            lambda: sp.BandFeatures().transform([image]),
            lambda: [
                exposure.rescale_intensity(image[..., i], out_range="float32") for i in range(3)
            ],
        ),
        (
            "`ContourFeatures`",
            "`sobel`",
            lambda: sp.ContourFeatures().transform([gray]),
            lambda: filters.sobel(gray),
        ),
        (
            "`TextureFeatures`",
            "`local_binary_pattern`",
            lambda: sp.TextureFeatures().transform([gray]),
            lambda: feature.local_binary_pattern(gray, 8, 1),
        ),
        (
            "`FunctionFeatures`",
            "the function, `rescale_intensity`",
            lambda: sp.FunctionFeatures(scale_green_band).transform([image]),
            lambda: exposure.rescale_intensity(scale_green_band(image)),
        ),
        (
            "`SuperpixelFeatures`",
            "`regionprops_table`",
            lambda: features.transform([superpixels]),
            make_peer_table,
        ),
        (
            "`graph.adjacency`",
            "`RAG`",
            lambda: sp.graph.adjacency(superpixels),
            lambda: graph.RAG(labels),
        ),
        (
            "`Segmentation.from_labels`",
            "`relabel_sequential`",
            lambda: sp.Segmentation.from_labels(labels, image),
            lambda: segmentation.relabel_sequential(labels),
        ),
        (
            "`Segmentation.paint`",
            "`map_array`",
            lambda: superpixels.paint(values),
            lambda: util.map_array(labels, ids, values),
        ),
        (
            "`SuperpixelClassifier.fit`",
            "`regionprops_table`, the same ridge",
            lambda: model.fit([superpixels], [classes]),
            fit_peer_classifier,
        ),
        (
            "`SuperpixelClassifier.predict`",
            "`regionprops_table`, the same ridge",
            lambda: model.predict([superpixels]),
            lambda: ridge.predict(make_peer_table())[labels],
        ),
        (
            "`BagOfSuperpixels`",
            "`regionprops_table`, `KMeans`",
            lambda: bag.transform([superpixels]),
            lambda: np.bincount(vocabulary.predict(make_peer_table())),
        ),
        (
            "`RegionMerger`",
            "`AgglomerativeClustering`",
            lambda: merger.transform([superpixels]),
            merge_with_sklearn,
        ),
        (
            "`MergeTree.cut`",
            "`fcluster`",
            lambda: tree.cut(50),
            lambda: fcluster(linkage, 50, "maxclust")[labels],
        ),
        *(
            (
                f"`{score.__name__}`",
                "`contingency_table`",
                lambda score=score: score(truth, superpixels),
                lambda: contingency_table(truth, labels),
            )
            for score in (
                metrics.achievable_segmentation_accuracy,
                metrics.undersegmentation_error,
                metrics.intersection_over_union,
            )
        ),
        (
            "`boundary_recall`",
            "`find_boundaries`, dilation",
            lambda: metrics.boundary_recall(truth, superpixels),
            lambda: ndimage.binary_dilation(segmentation.find_boundaries(labels), iterations=2)[
                segmentation.find_boundaries(truth)
            ].mean(),
        ),
        (
            "`compactness`",
            "`regionprops_table`",
            lambda: metrics.compactness(superpixels),
            lambda: measure.regionprops_table(labels + 1, properties=["area", "perimeter"]),
        ),
        (
            "`explained_variation`",
            "`ndimage.variance`",
            lambda: metrics.explained_variation(gray, superpixels),
            lambda: ndimage.variance(gray, labels, ids),
        ),
        (
            "`plot_outlines`",
            "`mark_boundaries`",
            make_plot_job(lambda ax: plotting.plot_outlines(superpixels, ax=ax)),
            make_plot_job(lambda ax: ax.imshow(segmentation.mark_boundaries(image, labels))),
        ),
        (
            "`plot_mean_colors`",
            "`label2rgb`",
            make_plot_job(lambda ax: plotting.plot_mean_colors(superpixels, ax=ax)),
            make_plot_job(lambda ax: ax.imshow(color.label2rgb(labels + 1, image, kind="avg"))),
        ),
        (
            "`plot_values`",
            "`map_array`, `imshow`",
            make_plot_job(lambda ax: plotting.plot_values(superpixels, values, ax=ax)),
            make_plot_job(lambda ax: plt.colorbar(ax.imshow(util.map_array(labels, ids, values)))),
        ),
        (
            "`plot_graph`",
            "`show_rag`",
            make_plot_job(lambda ax: plotting.plot_graph(superpixels, ax=ax)),
            make_plot_job(lambda ax: graph.show_rag(labels + 1, rag, image, ax=ax)),
        ),
        (
            "`segment_tiled`",
            "`slic` on Dask blocks",
            lambda: tiling.segment_tiled(sp.CASSegmenter(count), image, tile_size=tile),
            run_slic_on_blocks,
        ),
        (
            "`features_tiled`",
            "`regionprops_table`",
            lambda: tiling.features_tiled(features, image, labels, tile_size=tile),
            make_peer_table,
        ),
        (
            "`adjacency_tiled`",
            "`RAG`",
            lambda: tiling.adjacency_tiled(labels, tile_size=tile),
            lambda: graph.RAG(labels),
        ),
        (
            "`paint_tiled`",
            "`map_array`",
            lambda: tiling.paint_tiled(labels, values, tile_size=tile),
            lambda: util.map_array(labels, ids, values),
        ),
        (
            "`predict_tiled`",
            "`regionprops_table`, the same ridge",
            lambda: tiling.predict_tiled(model, image, labels, tile_size=tile),
            lambda: ridge.predict(make_peer_table())[labels],
        ),
    ]


def measure_speedup(ours, peer):
    """A short job is repeated, as in a batch, so that it is not timed with the peer's caches."""
    repeats = int(np.clip(0.02 / time_alternately(ours, repeats=1)[0], 1, 10))
    seconds = time_alternately(lambda: [ours() for _ in range(repeats)], peer, repeats=3)
    ratio = seconds[1] / seconds[0] * repeats
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"


plt.switch_backend("agg")
threadpool_limits(1)
photos, truths = sp.datasets.load_bsds500(
    parse_data_directory(__doc__) / "bsds500", return_X_y=True
)
first_truths = [each[0].astype(np.int32) for each in truths]
print_header("Ours", "Peer", "481x321, 400 segments", "1.4 MP, 2,000 segments")
sizes = (
    make_comparisons(photos[1], first_truths[1], 400),
    make_comparisons(make_mosaic(photos, 3), make_mosaic(first_truths, 3), 2000),
)
for small, large in zip(*sizes, strict=True):
    print_row(*small[:2], measure_speedup(*small[2:]), measure_speedup(*large[2:]))
