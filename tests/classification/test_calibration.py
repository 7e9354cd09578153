"""A model refuses images and masks that differ from what it was fitted on or paired with."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sklearn_superpixels as sp
from sklearn_superpixels import tiling
from sklearn_superpixels.metrics import make_pixel_scorer

CLASSES = np.tile(np.arange(90) // 30, (60, 1)).astype(np.int16)
LABELS = np.arange(54, dtype=np.int32).reshape(6, 9).repeat(10, axis=0).repeat(10, axis=1)
BANDS = (CLASSES * np.c_[[300, -200]][..., None] + 1000 + LABELS % 7).astype(np.uint16)
NAMED = {"descriptions": ("red", "nir"), "scales": (0.5, 0.5), "offsets": (0, 0)}
CHANGES = {
    r"\('nir', 'red'\).*\('red', 'nir'\)": {"attributes": NAMED | {"descriptions": ("nir", "red")}},
    r"scales=\(2.0, 2.0\).*\(0.5, 0.5\)": {"attributes": NAMED | {"scales": (2, 2)}},
    r"offsets=\(-9.0, -9.0\).*\(0.0, 0.0\)": {"attributes": NAMED | {"offsets": (-9, -9)}},
    r"pixel size \(5.0, 5.0\).*\(20.0, 10.0\)": {
        "attributes": NAMED,
        "transform": rasterio.Affine.scale(5, -5),
    },
}


def make_classifier(features=None):
    return sp.SuperpixelClassifier(make_pipeline(StandardScaler(), LogisticRegression()), features)


@pytest.mark.parametrize("message", CHANGES)
@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
def test_differing_image_is_refused(write_raster, message, open_source):
    first = open_source(write_raster(BANDS, "a.tif", attributes=NAMED))
    second = open_source(write_raster(BANDS, "b.tif", **CHANGES[message]))
    for step in (
        sp.PooledFeatures(lambda image: np.ones((6, 9))),
        sp.SuperpixelPropagation(),
        classifier := make_classifier(),
    ):
        model = make_pipeline(sp.CASSegmenter(30), step).fit([first], [CLASSES])
        apply = model.predict if hasattr(model, "predict") else model.transform
        apply([first, np.moveaxis(BANDS, 0, 2)])
        with pytest.raises(ValueError, match=message):
            apply([second])
    with pytest.raises(ValueError, match=message):
        tiling.predict_tiled(pickle.loads(pickle.dumps(classifier)), second, LABELS, tile_size=40)
    if "pixel size" in message:
        assert model.fit([first, second], [CLASSES] * 2).score([second], [CLASSES]) > 0.99
    else:
        with pytest.raises(ValueError, match=f"position 1.*{message}"):
            model.fit([first, second], [CLASSES] * 2)


@pytest.mark.parametrize(
    "model", [sp.CASSegmenter(9, weights="shared"), sp.make_learned_segmenter(9)]
)
def test_learned_segmenters_check_band_names(write_raster, model):
    message, options = next(iter(CHANGES.items()))
    model.fit([write_raster(BANDS, "a.tif", attributes=NAMED)], [CLASSES])
    with pytest.raises(ValueError, match=message):
        model.transform([write_raster(BANDS, "b.tif", **options)])


@pytest.mark.parametrize(("groups", "factor"), [("color", 4), ("auto", 1.1)])
def test_harmless_pixel_size_is_accepted(write_raster, groups, factor):
    model = make_classifier(sp.SuperpixelFeatures(groups))
    model.fit([(write_raster(BANDS), LABELS)], [CLASSES])
    other = write_raster(BANDS, "b.tif", transform=rasterio.Affine.scale(10 * factor, -20 * factor))
    assert model.score([(other, LABELS)], [CLASSES]) == 1


def test_stored_model_has_no_calibration(write_raster):
    features = sp.SuperpixelFeatures().fit([(write_raster(BANDS, attributes=NAMED), LABELS)])
    state = features.__getstate__() | {"_format_version": 2}
    del state["calibration_"]
    (stored := sp.SuperpixelFeatures()).__setstate__(state)
    assert len(stored.transform([(write_raster(BANDS, "b.tif"), LABELS)])) == 54


PAIRINGS = {
    "mask": lambda image, other: sp.cas(image, 9, mask=other),
    "labels": lambda image, other: sp.Segmentation.from_labels(other, image),
    "target": lambda image, other: make_classifier().fit([(image, LABELS)], [other]),
    "metric": lambda image, other: sp.metrics.boundary_recall(
        other, sp.Segmentation.from_labels(LABELS, image)
    ),
    "feature map": lambda image, other: sp.Segmentation.from_labels(LABELS, image).pool_features(
        other
    ),
    "tiles": lambda image, other: tiling.features_tiled(
        sp.SuperpixelFeatures(), image, other, tile_size=40
    ),
    "scorer": lambda image, other: make_pixel_scorer(accuracy_score)(
        make_pipeline(sp.CASSegmenter(9), make_classifier()).fit([image], [CLASSES]),
        [image],
        [other],
    ),
}


@pytest.mark.parametrize("pairing", PAIRINGS)
@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
def test_every_pairing_checks_the_grid(write_raster, pairing, open_source):
    image, call = open_source(write_raster(BANDS)), PAIRINGS[pairing]
    same = write_raster(CLASSES[None], "same.tif", crs="+proj=utm +zone=33 +ellps=WGS84")
    call(image, open_source(same))
    shifted = rasterio.Affine(10, 0, 500_010, 0, -20, 4_000_000)
    for other in (
        open_source(write_raster(CLASSES[None], "a.tif", transform=shifted)),
        open_source(write_raster(CLASSES[None], "b.tif", crs="EPSG:32634")),
        rioxarray.open_rasterio(same).sortby("y"),
    ):
        with pytest.raises(ValueError, match="grid"):
            call(image, other)


def test_coordinates_without_a_crs_are_checked():
    image = xr.DataArray(LABELS[:, :60], {"y": np.arange(60), "x": np.arange(60)})
    segmentation = sp.Segmentation.from_labels(image, image)
    assert segmentation.transform is None
    assert_allclose(segmentation.pool_features(image.coarsen(x=2, y=2).mean())[0], 0, atol=0.5)
    for other in (image.T, image[::-1], image.assign_coords(x=image.x + 1)):
        with pytest.raises(ValueError, match="grid"):
            sp.Segmentation.from_labels(other, image)
        with pytest.raises(ValueError, match="grid"):
            sp.FunctionFeatures(lambda _, other=other: other).transform([image])


@pytest.mark.parametrize("name", ["band_ratio", "texture", "contour", "L", "a", "near_L", "{0}"])
@pytest.mark.parametrize("first", ["passthrough", sp.BandFeatures()])
def test_channel_name_does_not_change_results(photo, name, first):
    def compute_tables(name):
        step = sp.FunctionFeatures(lambda image: image[..., 0] - 1.0 * image[..., 2], names=name)
        features = sp.SuperpixelFeatures()
        model = make_pipeline(first, step, sp.CASSegmenter(300), features)
        labels = tiling.segment_tiled(model, photo, tile_size=80)
        tiled = tiling.features_tiled(model, photo, labels, tile_size=80)
        model.steps.insert(3, ("merger", sp.RegionMerger(20)))
        table = model.fit_transform([photo])
        assert len(set(features.get_feature_names_out())) == table.shape[1]
        return np.vstack([table, tiled])

    assert_array_equal(compute_tables(name), compute_tables("depth"))


def test_stored_function_step_keeps_the_roles_of_its_names(photo):
    step = sp.FunctionFeatures(np.mean, names="band_ratio", kw_args={"axis": 2})
    (stored := clone(step)).__setstate__(step.__getstate__() | {"_format_version": 2})
    assert pickle.loads(pickle.dumps(stored)).transform([photo])[0].roles == {"band_ratio": "band"}


@pytest.mark.parametrize(("name", "value"), sp.SuperpixelFeatures().get_params().items())
def test_setting_a_default_value_does_not_change_the_model(name, value):
    models = [make_classifier(), make_classifier().set_params(**{f"features__{name}": value})]
    names = (clone(m).fit([(BANDS[0], LABELS)], [CLASSES]).features_.feature_names_ for m in models)
    assert_array_equal(*names)


@pytest.mark.parametrize(
    ("metric", "n_classes", "options"),
    [
        (roc_auc_score, 2, {}),
        (average_precision_score, 2, {"pos_label": 0}),
        (log_loss, 3, {}),
        (roc_auc_score, 3, {"multi_class": "ovr"}),
    ],
)
def test_scorer_gets_probabilities(metric, n_classes, options):
    truth, image = CLASSES % n_classes, np.random.default_rng(0).normal(CLASSES % n_classes, 9)
    image[:5] = np.nan
    model = make_classifier(sp.SuperpixelFeatures("color")).fit(X := [(image, LABELS)], [truth])
    scores = model.predict_proba(X)[0][5:].reshape(-1, n_classes)
    scores = scores[:, options.get("pos_label", 1)] if n_classes == 2 else scores
    expected = metric(truth[5:].ravel(), scores, **options)
    assert make_pixel_scorer(metric, **options)(model, X, [truth]) == pytest.approx(expected)
    explicit = make_pixel_scorer(lambda a, b: len(np.unique(b)), response_method="predict_proba")
    assert explicit(model, X, [truth]) > n_classes


@pytest.mark.parametrize("shape", [(21, 28, 28), (14, 12, 18), (8, 7, 10)])
def test_channels_first_feature_map(shape):
    segmentation = sp.Segmentation.from_labels(LABELS, BANDS[0])
    values = np.random.default_rng(0).random(shape)
    expected = segmentation.pool_features(np.moveaxis(values, 0, 2), channel_axis=-1)
    assert_array_equal(segmentation.pool_features(values, channel_axis=0), expected)
    named = xr.DataArray(values, dims=("channel", "y", "x"))
    assert_array_equal(segmentation.pool_features(named), expected)
    step = sp.PooledFeatures(lambda _: values, channel_axis=0)
    assert_array_equal(step.fit_transform([segmentation]), expected)
    with pytest.raises(ValueError, match="channel_axis=0"):
        segmentation.pool_features(values)
    with pytest.raises(ValueError, match="channels first"):
        sp.FunctionFeatures(lambda _: values).transform([BANDS[0]])


@pytest.mark.parametrize("shape", [(32, 32, 32), (20, 20, 30)])
def test_feature_map_with_as_many_channels_as_rows(shape):
    segmentation = sp.Segmentation.from_labels(LABELS, BANDS[0])
    values = ndimage.gaussian_filter(np.random.default_rng(0).random(shape), (0, 1, 1))
    with pytest.raises(ValueError, match="channel_axis=0"):
        segmentation.pool_features(values)
    values = ndimage.gaussian_filter(np.random.default_rng(0).random(shape), (1, 1, 0))
    expected = segmentation.pool_features(values, channel_axis=-1)
    assert_array_equal(segmentation.pool_features(values), expected)


@pytest.mark.parametrize("step", [sp.CASSegmenter(9), sp.BandFeatures()])
def test_axis_of_a_batch_is_not_read_as_rows(step):
    batch = np.stack([BANDS] * 2)
    with pytest.raises(ValueError, match="Use channel_axis=0"):
        step.set_params(channel_axis=1).fit_transform(batch)
    assert step.set_params(channel_axis=0).fit_transform(batch)[0].shape == (60, 90)


@pytest.mark.parametrize("dtype", [str, object])
def test_no_data_is_no_text_class(dtype):
    X, truth = [(BANDS[0], LABELS - 2)], (CLASSES - 1).astype(str).astype(dtype)
    model = sp.SuperpixelClassifier(DecisionTreeClassifier())
    for [mask] in (model.fit_predict(X, [truth]), model.predict(X)):
        assert_array_equal(mask.mask, LABELS < 2)
        assert_array_equal(mask.data, np.where(LABELS < 2, "", truth))
    assert make_pixel_scorer(accuracy_score)(model, X, [truth]) == 1


@pytest.mark.parametrize(("groups", "stop"), [("auto", 25), (["color", "shape"], 45)])
def test_labels_over_no_data_give_the_same_on_tiles(groups, stop):
    image = np.random.default_rng(0).normal(CLASSES)
    image[15:stop, 25:55] = np.nan
    model = make_classifier(sp.SuperpixelFeatures(groups)).set_params(smoothing=0.5)
    model.fit(X := [(image, LABELS)], [CLASSES])
    actual = tiling.features_tiled(model.features_, image, LABELS, tile_size=32)
    assert_allclose(actual, model.features_.transform(X), rtol=1e-4, atol=1e-4)
    assert_array_equal(
        tiling.predict_tiled(model, image, LABELS, tile_size=32), model.predict(X)[0]
    )


def test_other_pipelines_keep_the_keys_of_joblib(tmp_path):
    path = tmp_path / "a.png"
    for content in (b"1", b"22"):
        path.write_bytes(content)
        step = FunctionTransformer(count_bytes)
        assert make_pipeline(step, None, memory=str(tmp_path)).fit_transform([path]) == [1]
    masked = np.ma.array(np.uint8([1]), mask=0)
    code = "import joblib, numpy as np; print(joblib.hash(np.ma.array(np.uint8([1]), mask=0)))"
    assert joblib.hash(masked) == subprocess.getoutput(f'{sys.executable} -c "{code}"')


def count_bytes(paths):
    return [path.stat().st_size for path in paths]
