"""GeoTIFF paths and DataArrays as inputs, GeoTIFF outputs, and Pipelines."""

import dask.array as da
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import tifffile
import xarray as xr
from helpers import assert_valid_labels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_superpixels as sp
from sklearn_superpixels import tiling
from sklearn_superpixels._io.raster import RasterArray
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa

SHAPE, TRANSFORM = (150, 190), rasterio.Affine(10, 0, 500_000, 0, -20, 4_000_000)
PIXEL_POSITIONS = np.moveaxis(np.indices(SHAPE), 0, -1)
FIELDS = KDTree(np.random.default_rng(0).uniform(0, SHAPE, (30, 2))).query(PIXEL_POSITIONS)[1]
CLASSES, VALID = (FIELDS % 2).astype(np.uint8), PIXEL_POSITIONS.sum(axis=2) > 70


@pytest.fixture(scope="module")
def bands():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.uniform(500, 3000, (30, 4))[FIELDS], 20)
    values[..., 3] = values[..., 0] * (1 + CLASSES)
    values = values.astype(np.uint16) * VALID[..., None]
    return np.ma.masked_equal(values, 0)


@pytest.fixture
def path(bands, tmp_path):
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": "uint16", "nodata": 0}
    with rasterio.open(tmp_path / "scene.tif", "w", "GTiff", *SHAPE[::-1], 4, **profile) as dataset:
        dataset.write(np.moveaxis(bands.data, 2, 0))
    return tmp_path / "scene.tif"


def read_output(path):
    with rasterio.open(path) as dataset:
        assert (dataset.crs, dataset.transform) == ("EPSG:32633", TRANSFORM)
        assert_array_equal(dataset.dataset_mask() > 0, VALID)
        return dataset.read(1)


def compute_ndvi(image):
    red, infrared = np.float32(image[..., 0]), np.float32(image[..., 3])
    return (infrared - red) / (infrared + red + 1)


def make_classifier():
    return sp.SuperpixelClassifier(make_pipeline(StandardScaler(), LogisticRegression()))


@pytest.mark.parametrize(
    "open_image",
    [
        str,
        rioxarray.open_rasterio,
        lambda path: rioxarray.open_rasterio(path, masked=True),
        lambda path: rioxarray.open_rasterio(path, chunks=64),
    ],
)
def test_georeferenced_input_to_geotiff(bands, path, tmp_path, open_image):
    image, segmenter = open_image(path), sp.CASSegmenter(300, n_jobs=2)
    expected = tiling.segment_tiled(segmenter, bands, tile_size=70)
    labels = tiling.segment_tiled(segmenter, image, tile_size=70, out=tmp_path / "labels.tif")
    assert_array_equal(read_output(labels), expected)
    assert_valid_labels(expected, 300, VALID)

    features = sp.SuperpixelFeatures("bands")
    table = tiling.features_tiled(
        features, image, open_image(labels) if open_image is str else expected, tile_size=70
    )
    assert_allclose(table, features.fit_transform([(bands, expected)]), rtol=1e-6)
    values = np.arange(300, dtype=np.uint16)
    painted = tiling.paint_tiled(
        rioxarray.open_rasterio(labels), values, tile_size=70, out=tmp_path / "values.tif"
    )
    assert_array_equal(read_output(painted), expected)


def test_masked_labels_are_no_data():
    labels = np.ma.masked_array(np.where(VALID, FIELDS, 255).astype(np.uint8), ~VALID)
    labels.data[VALID] = np.unique(FIELDS[VALID], return_inverse=True)[1]
    expected = sp.graph.adjacency(labels)
    for lazy in (da.from_array(labels, 64), xr.DataArray(labels.data, attrs={"_FillValue": 255})):
        assert (tiling.adjacency_tiled(lazy, tile_size=70) != expected).nnz == 0


@pytest.mark.parametrize(
    "open_image", [str, rioxarray.open_rasterio, lambda p: rioxarray.open_rasterio(p, chunks=64)]
)
def test_out_path_of_the_input_raises(path, open_image):
    content = path.read_bytes()
    path.with_name("link.tif").symlink_to(path)
    with pytest.raises(ValueError, match="overwrite"):
        tiling.segment_tiled(
            sp.CASSegmenter(300), open_image(path), tile_size=70, out=path.with_name("link.tif")
        )
    assert path.read_bytes() == content


def test_out_path_inside_a_virtual_raster_raises(path):
    rasterio.shutil.copy(path, mosaic := path.with_name("mosaic.vrt"), driver="VRT")
    with pytest.raises(ValueError, match="overwrite"):
        tiling.segment_tiled(sp.CASSegmenter(300), mosaic, tile_size=70, out=path)


def test_failed_run_keeps_the_old_geotiff(tmp_path):
    def fail(block):
        raise OSError("Simulated read error.")

    (out := tmp_path / "labels.tif").write_text("old")
    image = da.from_array(FIELDS).map_blocks(fail, meta=FIELDS[:0, :0])
    with pytest.raises(OSError, match="Simulated"):
        tiling.segment_tiled(sp.CASSegmenter(300), image, tile_size=70, out=out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_missing_bands_are_data(bands):
    cube = bands.astype(np.float32).filled(np.nan)
    cube[np.random.default_rng(0).random(cube.shape) < 0.05] = cube[:, :80, 1] = np.nan
    labels = tiling.segment_tiled(sp.CASSegmenter(300), cube, tile_size=70)
    assert_valid_labels(labels, 300, ~np.isnan(cube).all(axis=2))
    assert asa(FIELDS, labels) > 0.97
    features = sp.SuperpixelFeatures("bands")
    table = tiling.features_tiled(features, cube, labels, tile_size=70)
    assert_allclose(table, features.fit_transform([(cube, labels)]), rtol=1e-5)


def test_alpha_alone_is_not_data(photo):
    rgba = np.dstack([photo, np.ones(photo.shape[:2])])
    rgba[:30, :, :3] = np.nan
    actual, expected = (
        tiling.segment_tiled(sp.CASSegmenter(300), image, tile_size=70)
        for image in (rgba, rgba[..., :3])
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "steps",
    [
        [sp.BandFeatures(), sp.FunctionFeatures(compute_ndvi, names="ndvi")],
        [sp.LabFeatures(bands=[2, 1, 0], sigma=2), sp.ContourFeatures(), sp.TextureFeatures()],
        [sp.ContourFeatures(), "passthrough", make_pipeline(sp.BandFeatures(bands=[3]))],
        [sp.FunctionFeatures(lambda image: ndimage.gaussian_filter(image[..., 3] * 1.0, 3))],
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_pipeline_table_equals_that_in_memory(bands, path, steps, is_lazy):
    model = make_pipeline(*steps, sp.CASSegmenter(300), sp.SuperpixelFeatures())
    expected, [segmentation] = model.fit_transform([path]), model[:-1].transform([path])
    labels = da.from_array(segmentation.labels, 64) if is_lazy else segmentation.labels
    table = tiling.features_tiled(model, path, labels, tile_size=70)
    assert_allclose(table, expected, rtol=1e-4, atol=1e-4)
    labels = tiling.segment_tiled(model, path, tile_size=70)
    assert_valid_labels(labels, 300, VALID)
    # Segments cannot move between tiles, which costs most at the smallest allowed `tile_size`.
    assert asa(FIELDS, labels) > asa(FIELDS, segmentation) - 0.02


def test_model_with_ndvi_classifies_a_scene(bands, path, tmp_path):
    ndvi = sp.FunctionFeatures(compute_ndvi, names="ndvi")
    model = make_pipeline(sp.BandFeatures(), ndvi, sp.CASSegmenter(300), make_classifier())
    model.fit([bands[60:]], [CLASSES[60:]])
    labels = tiling.segment_tiled(model, path, tile_size=70, out=tmp_path / "labels.tif")
    out = tiling.predict_tiled(model, path, labels, tile_size=70, out=tmp_path / "classes.tif")
    assert (read_output(out) == CLASSES)[VALID].mean() > 0.95


@pytest.mark.parametrize("chunks", [None, 64])
def test_function_gets_windows_of_a_data_array(path, chunks):
    image = rioxarray.open_rasterio(path, chunks=chunks)
    step = sp.FunctionFeatures(lambda array: array.sel(band=4) + array.x % 1000)
    model = make_pipeline(step, sp.CASSegmenter(300), sp.SuperpixelFeatures("color"))
    expected, [segmentation] = model.fit_transform([image]), model[:-1].transform([image])
    table = tiling.features_tiled(model, image, segmentation, tile_size=70)
    assert_allclose(table, expected, rtol=1e-4)


def test_nonlocal_function_raises():
    image = np.indices((400, 400)).sum(axis=0)
    model = make_pipeline(sp.FunctionFeatures(lambda x: x / x.max()), sp.CASSegmenter(300))
    with pytest.raises(ValueError, match="func must be local"):
        tiling.segment_tiled(model, image, tile_size=200)


@pytest.mark.parametrize("step", [sp.RegionMerger(9), StandardScaler()])
def test_unsupported_pipeline_raises(step):
    model = make_pipeline(sp.CASSegmenter(300), step, sp.SuperpixelFeatures())
    with pytest.raises(ValueError, match="features must be a SuperpixelFeatures"):
        tiling.features_tiled(model, FIELDS, FIELDS, tile_size=200)


@pytest.mark.parametrize("spacing", [(0.1, 0.3), "metadata"])
def test_fitted_spacing_and_frozen_estimators(path, spacing):
    segmenter = sp.CASSegmenter(300, spacing=spacing).fit([path])
    [segmentation] = segmenter.transform([path])
    features = FrozenEstimator(sp.SuperpixelFeatures().fit([segmentation]))
    table = tiling.features_tiled(features, path, segmentation.labels, tile_size=70)
    assert_allclose(table, features.transform([segmentation]), rtol=1e-5, atol=1e-6)

    classifier = make_classifier().set_params(features=features).fit([segmentation], [CLASSES])
    actual = tiling.predict_tiled(
        FrozenEstimator(classifier), path, segmentation.labels, tile_size=70
    )
    assert_array_equal(actual, classifier.predict([segmentation])[0], strict=True)
    assert_array_equal(
        tiling.segment_tiled(FrozenEstimator(segmenter), path, tile_size=100),
        tiling.segment_tiled(
            sp.CASSegmenter(300, spacing=segmentation.spacing), path, tile_size=100
        ),
    )


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_prediction_keeps_the_dtype_of_y(dtype):
    classifier = make_classifier().fit([(CLASSES, FIELDS)], [CLASSES.astype(dtype)])
    for out in (None, np.empty(SHAPE, dtype)):
        actual = tiling.predict_tiled(classifier, CLASSES, FIELDS, tile_size=70, out=out)
        assert_array_equal(actual, CLASSES.astype(dtype), strict=True)


def test_strips_are_decoded_once_per_pass(tmp_path, monkeypatch):
    image, row_counts = np.tile(FIELDS, (3, 4)).astype(np.uint8), []
    tifffile.imwrite(tmp_path / "strips.tif", image, compression="zlib", rowsperstrip=4)
    read_window = RasterArray.__getitem__

    def record_read(array, window):
        row_counts.append(len(values := read_window(array, window)))
        return values

    monkeypatch.setattr(RasterArray, "__getitem__", record_read)
    labels = tiling.segment_tiled(sp.CASSegmenter(5000), tmp_path / "strips.tif", tile_size=100)
    assert_array_equal(labels, tiling.segment_tiled(sp.CASSegmenter(5000), image, tile_size=100))
    assert len(image) <= sum(row_counts) <= 5 * len(image)
