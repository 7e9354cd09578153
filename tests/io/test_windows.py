"""`extract_labeled_windows`."""

import pickle

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._io.georeferencing import transform_points
from sklearn_superpixels.datasets import extract_labeled_windows, rasterize_annotations

[IMAGE], [TRUTH] = sp.datasets.make_scenes(1, (130, 170), ragged=False, random_state=0)
BANDS, NAMES = np.moveaxis(IMAGE, 2, 0).astype(np.uint16) * 9, ("blue", "red", "nir")


def assemble_windows(scene, X, arrays, out):
    """Add each array to `out` at the position that its window's transform states."""
    inverse = ~rasterio.Affine(*scene.transform or (1, 0, 0, 0, 1, 0))
    for image, values in zip(X, arrays, strict=True):
        left, top = map(round, inverse @ image.transform[2::3])
        out[top : top + len(values), left : left + values.shape[1]] += values
    return out


@pytest.mark.parametrize("kind", ["path", "data_array", "view"])
def test_windows_partition_the_scene_and_keep_its_metadata(kind, write_raster):
    path = write_raster(BANDS, attributes={"descriptions": NAMES})
    scene = sp.open_image(path)
    source = {"path": path, "data_array": rioxarray.open_rasterio(path), "view": scene}[kind]
    X, y = extract_labeled_windows(source, write_raster(TRUTH[None], "mask.tif"), 40)
    assert len(X) == 4 * 5
    assert {each.shape[0] for each in X} == {40, 10}
    assert_array_equal(assemble_windows(scene, X, map(np.asarray, X), np.zeros(IMAGE.shape)), scene)
    assert_array_equal(assemble_windows(scene, X, y, np.zeros(TRUTH.shape)), TRUTH)
    [segmentation] = sp.CASSegmenter(4).fit_transform(pickle.loads(pickle.dumps(X[6:7])))
    assert (segmentation.band_names, segmentation.pixel_size) == (NAMES, (20, 10))
    assert segmentation.transform == (10, 0, 500_400, 0, -20, 3_999_200)
    assert rasterio.CRS.from_wkt(segmentation.crs).to_epsg() == 32633


def test_a_narrow_remainder_is_shared():
    X, _ = extract_labeled_windows(IMAGE[:, :40], TRUTH[:, :40], (64, 40))
    assert [each.shape[0] for each in X] == [64, 33, 33]


@pytest.mark.parametrize("classes", [[3, 1, 2, 1], ["c", "a", "b", "a"]])
def test_annotations_give_the_windows_of_their_mask(classes, tmp_path):
    shapes = [shapely.Point(70, 50).buffer(31), shapely.Point(160, 120), shapely.Point(80, 40)]
    shapes.append(shapely.LineString([(3.3, 4.1), (150.7, 9.2)]))
    annotations = geopandas.GeoDataFrame({"class": classes}, geometry=shapes)
    (path := tmp_path / "labels.geojson").write_text(annotations.to_json())
    expected = extract_labeled_windows(IMAGE, rasterize_annotations(annotations, IMAGE), 40)
    X, y = extract_labeled_windows(IMAGE, path, 40, "class")
    assert 4 < len(X) < 20
    assert [each.transform for each in X] == [each.transform for each in expected[0]]
    assert [each.tolist() for each in y] == [each.tolist() for each in expected[1]]


def test_only_labeled_windows_are_read():
    class Scene:
        shape, dtype = (10**6, 10**6, 3), IMAGE.dtype

        def __getitem__(self, window):
            windows.append(window[:2])
            return IMAGE[:50, :50]

    windows, points = [], shapely.points([(10, 10), (900_020, 70)])
    extract_labeled_windows(Scene(), geopandas.GeoDataFrame({"c": [0, 1]}, geometry=points), 50)
    assert windows == [np.s_[0:50, 0:50], np.s_[50:100, 900_000:900_050]]


def test_control_points_follow_the_window(write_raster):
    corners = [(0, 0, 10, 50), (0, 170, 11, 50.1), (130, 0, 10.1, 49)]
    points = [rasterio.control.GroundControlPoint(*each) for each in corners]
    path = write_raster(BANDS, gcps=points, transform=None, crs="EPSG:4326")
    window = extract_labeled_windows(path, TRUTH, 40)[0][6]
    whole, part = sp.CASSegmenter(4).fit_transform([path, window])
    expected = transform_points(whole, np.array([[45.0, 47.0]]))
    assert_allclose(transform_points(part, np.array([[5.0, 7.0]])), expected)


def test_cross_validation_skips_no_data_and_keeps_constant_bands():
    image = np.dstack([IMAGE, IMAGE[..., 0]]).astype(np.float32)
    image[:45, :45], image[80:, 80:, 3] = np.nan, 7
    X, y = extract_labeled_windows(image, TRUTH + 1, 45, ignore_label=0)
    classifier = sp.SuperpixelClassifier(GaussianNB(), sp.SuperpixelFeatures("color"), 0)
    model = make_pipeline(sp.CASSegmenter(segment_size=40), classifier)
    assert len(X) == 11
    assert cross_val_score(model, X, y, cv=3, error_score="raise").mean() > 0.5


def test_errors():
    with pytest.raises(ValueError, match="no labeled pixel"):
        extract_labeled_windows(IMAGE, np.full(TRUTH.shape, -1), 40)
    with pytest.raises(ValueError, match=r"labels has shape \(9, 170\)"):
        extract_labeled_windows(IMAGE, TRUTH[:9], 40)
    with pytest.raises(ValueError, match="window_size"):
        extract_labeled_windows(IMAGE, TRUTH, 0)
    outside = geopandas.GeoDataFrame({"class": [1]}, geometry=[shapely.Point(900, 9)])
    with pytest.raises(ValueError, match="No annotation lies within"):
        extract_labeled_windows(IMAGE, outside, 40)
