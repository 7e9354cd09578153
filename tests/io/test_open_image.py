"""`open_image`: series, pyramid levels and band files."""

import json
import pickle

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
import tifffile
import zarr
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels import open_image

[IMAGE], [TRUTH] = sp.datasets.make_scenes(1, (256, 384), ragged=False, random_state=0)
LEVELS = [IMAGE, IMAGE[::2, ::2], IMAGE[::4, ::4]]
TILED = {"tile": (32, 32), "compression": "zlib"}


def write_svs(path):
    options = {**TILED, "metadata": None, "description": "Aperio Image Library v12\n|MPP = 0.5"}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(IMAGE, **options)
        tiff.write(IMAGE[::9, ::9], metadata=None)
        for level in LEVELS[1:]:
            tiff.write(level, **options)
        tiff.write(IMAGE[:9, :9], description="Aperio\nlabel 9x9", metadata=None, subfiletype=1)


def write_ome_tiff(path):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for index, level in enumerate(LEVELS):
            options = {"subfiletype": 1} if index else {"subifds": 2, "metadata": metadata}
            tiff.write(np.moveaxis(level, 2, 0), photometric="minisblack", **TILED, **options)


def write_ome_zarr(path, version=3):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    datasets = []
    for index, level in enumerate(LEVELS):
        root.create_array(f"s{index}", data=np.moveaxis(level, 2, 0)[None, :, None])
        scale = {"type": "scale", "scale": [1, 1, 9, 500 << index, 500 << index]}
        datasets.append({"path": f"s{index}", "coordinateTransformations": [scale]})
    attributes = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    root.attrs.update({"ome": attributes} if version == 3 else attributes)


WRITERS = {
    "slide.svs": write_svs,
    "slide.ome.tif": write_ome_tiff,
    "slide.ome.zarr": write_ome_zarr,
    "version_2.zarr": lambda path: write_ome_zarr(path, 2),
}


@pytest.fixture(params=WRITERS, scope="module")
def slide(request, tmp_path_factory):
    WRITERS[request.param](path := tmp_path_factory.mktemp("slide") / request.param)
    return path


def test_levels(slide):
    for level, expected in enumerate(LEVELS):
        image = pickle.loads(pickle.dumps(open_image(slide, level=level)))
        assert (image.shape, image.dtype) == (expected.shape, np.uint8)
        assert_allclose(image.pixel_size, [0.5 * 2**level] * 2)
        assert image.transform == ((2**level, 0, 0, 0, 2**level, 0) if level else None)
        assert_array_equal(image, expected)
        assert_array_equal(image[5:50, 40:70], expected[5:50, 40:70])
        assert open_image(slide, pixel_size=0.6 * 2**level).level == level
    assert open_image(slide, level=-1).level == 2
    assert sp.cas(slide, 9).shape == TRUTH.shape
    with pytest.raises(ValueError, match="level must be below 3"):
        open_image(slide, level=3)


def test_annotations_and_polygons_are_at_full_resolution(slide, tmp_path):
    geometry = shapely.geometry.mapping(shapely.box(40, 80, 120, 100))
    properties = {"objectType": "annotation", "classification": {"name": "Tumor"}}
    path = tmp_path / "annotations.geojson"
    path.write_text(
        json.dumps([{"type": "Feature", "geometry": geometry, "properties": properties}])
    )
    image = open_image(slide, level=2)
    mask = sp.datasets.rasterize_annotations(path, image, column="classification")
    assert (mask.count(), mask[20:25, 10:30].count()) == (100, 100)
    [segmentation] = sp.CASSegmenter(9).fit_transform([image])
    assert sp.export.make_geodataframe(segmentation).total_bounds.tolist() == [0, 0, 384, 256]
    labels = sp.tiling.segment_tiled(
        sp.CASSegmenter(99), image, tile_size=64, out=tmp_path / "l.tif"
    )
    assert sp.export.make_geodataframe(labels).total_bounds.tolist() == [0, 0, 384, 256]


def test_a_mask_at_full_resolution_labels_a_level(slide):
    image, mask = open_image(slide, level=2), np.ma.masked_equal(TRUTH, 1)
    [actual] = sp.datasets.extract_labeled_windows(image, mask, 999)[1]
    assert actual.tolist() == mask[2::4, 2::4].tolist()
    X = sp.CASSegmenter(30).fit_transform([image])
    assert_array_equal(*(sp.make_training_table(X, [each]).target for each in (mask, actual)))


def test_every_interface_accepts_a_level(tmp_path):
    write_svs(path := tmp_path / "slide.svs")
    image, array, mask = open_image(path, level=1), LEVELS[1], TRUTH[::2, ::2]
    assert_array_equal(sp.dslic(image, 30), sp.dslic(array, 30))
    steps = sp.LabFeatures(), sp.FunctionFeatures(lambda a: a.max(axis=2)), sp.CASSegmenter(99)
    model = make_pipeline(*steps, sp.SuperpixelClassifier(GaussianNB())).fit([image], [mask])
    assert_array_equal(model.predict([image])[0], model.predict([array])[0])
    labels = sp.tiling.segment_tiled(model, image, tile_size=100)
    actual, expected = (
        sp.tiling.predict_tiled(model, x, labels, tile_size=99) for x in (image, array)
    )
    assert_array_equal(actual, expected)
    assert sp.metrics.explained_variation(image, labels) == sp.metrics.explained_variation(
        array, labels
    )
    [segmentation] = sp.CASSegmenter(9).fit_transform([image])
    sp.export.write_overlay(segmentation, tmp_path / "overlay.png")
    path.rename(path := path.with_suffix(".tif"))
    [segmentation] = sp.CASSegmenter(9).fit_transform([open_image(path, level=1)])
    with pytest.raises(ValueError, match="would overwrite"):
        sp.export.write_raster(segmentation, path)
    with pytest.raises(ValueError, match="pixel size"):
        model.predict([open_image(path)])


def test_overviews(write_raster, tmp_path):
    bands, path = np.moveaxis(IMAGE, 2, 0).astype(np.uint16) + 1, tmp_path / "cog.tif"
    bands[:, :64] = 0
    source = write_raster(bands, nodata=0, attributes={"descriptions": ("a", "b", "c")})
    rasterio.shutil.copy(source, path, driver="COG", blocksize=128)
    image = open_image(path, pixel_size=30)
    with rasterio.open(path, overview_level=0) as dataset:
        assert image.transform == tuple(dataset.transform)[:6]
        assert image[:].tolist() == np.moveaxis(dataset.read(masked=True), 0, 2).tolist()
    assert (image.level, image.band_names, image.pixel_size) == (1, ("a", "b", "c"), (40, 20))
    assert (sp.cas(image, 9) < 0).sum() == 32 * 192


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_overviews_in_a_sidecar(tmp_path):
    tifffile.imwrite(path := tmp_path / "photo.tif", IMAGE)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    image = open_image(path, level=1)
    assert (image[:].shape, image.transform) == ((128, 192, 3), (2, 0, 0, 0, 2, 0))


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "ppm"])
def test_the_shape_is_that_of_the_pixels(suffix, tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / f"photo.{suffix}")
    for image in (open_image(path), open_image({"rgb": path})):
        assert (image.shape, image.dtype) == (IMAGE.shape, np.uint8)
        assert_array_equal(image, IMAGE)


def test_series(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "wells.ome.tif") as tiff:
        for name, values in (("A1", IMAGE), ("A2", IMAGE[::-1, :99])):
            tiff.write(values, metadata={"Name": name}, **TILED)
    with pytest.raises(ValueError, match=r"open_image\(path, series=0\)"):
        open_image(path)
    for series in (1, "A2"):
        assert_array_equal(open_image(path, series), IMAGE[::-1, :99])
        assert_array_equal(sp.cas(open_image(path, series), 9), sp.cas(IMAGE[::-1, :99], 9))
    with pytest.raises(ValueError, match=r"one of \['A1', 'A2'\]"):
        open_image(path, series=2)


def test_band_files(write_raster):
    red, nir = IMAGE[None, ..., 0] + np.uint16(1), IMAGE[None, ..., 1].astype(np.float32)
    red[:, :9] = 0
    paths = {"red": write_raster(red, "B04.tif", nodata=0), "nir": write_raster(nir, "B08.tif")}
    image = open_image(paths)
    assert (image.shape, image.band_names, image.transform[0]) == ((256, 384, 2), (*paths,), 10)
    expected = np.ma.dstack([np.ma.masked_equal(red[0], 0), nir[0]])
    assert_array_equal(sp.cas(image, 30), sp.cas(expected, 30, convert2lab=False))
    segmenter = sp.CASSegmenter(300)
    assert_array_equal(
        *(sp.tiling.segment_tiled(segmenter, x, tile_size=128) for x in (image, expected))
    )
    features = sp.SuperpixelFeatures().fit(segmenter.fit_transform([image]))
    with pytest.raises(ValueError, match="band_names"):
        features.transform(segmenter.transform([open_image(dict(reversed(paths.items())))]))
    shifted = write_raster(nir, "B11.tif", transform=rasterio.Affine(10, 0, 0, 0, -20, 0))
    with pytest.raises(ValueError, match="The band 'swir' has the transform"):
        open_image(paths | {"swir": shifted})
    with pytest.raises(ValueError, match="The band 'swir' has shape"):
        open_image(paths | {"swir": write_raster(nir[:, ::2, ::2], "B12.tif")})


def test_a_changed_level_is_noticed(tmp_path):
    write_ome_zarr(path := tmp_path / "slide.zarr")
    X = sp.CASSegmenter(9).fit_transform([open_image(path, level=1)])
    zarr.open_array(path / "s1")[..., 0] = 0
    with pytest.raises(ValueError, match="has changed"):
        sp.SuperpixelFeatures().fit_transform(X)


@given(basic_indices((5, 6, 3)), basic_indices((5, 6)))
def test_slices_match_numpy(index, gray_index):
    values = IMAGE[:5, :6]
    assert_array_equal(open_image(np.moveaxis(values, 2, 0), channel_axis=0)[index], values[index])
    assert_array_equal(open_image(values[..., 0])[gray_index], values[..., 0][gray_index])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 1}, "level must be below 1"),
        ({"series": 1}, "series must be"),
        ({"pixel_size": 2}, "Pass level instead"),
        ({"level": 0, "pixel_size": 2}, "Pass level or pixel_size"),
    ],
)
def test_errors(options, message, tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "photo.png")
    with pytest.raises(ValueError, match=message):
        open_image(path, **options)
