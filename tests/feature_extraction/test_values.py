"""Tables of images with other dtypes, extreme values, missing bands and many bands."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, Segmentation, SuperpixelFeatures

LABELS = np.arange(16).reshape(4, 4).repeat(10, axis=0).repeat(10, axis=1)
CONVERSIONS = {
    "uint8": lambda image: image,
    "unit": lambda image: image / 255,
    "unit_float32": lambda image: image / np.float32(255),
    "float": lambda image: image.astype(np.float32),
    "uint16": lambda image: image.astype(np.uint16) * 257,
}


def compute_table(image, groups="auto"):
    features = SuperpixelFeatures(groups).set_output(transform="pandas")
    return features.fit_transform([(image, LABELS)])


@pytest.mark.parametrize("n_channels", [1, 3, 5, 30])
@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ("uint8", "unit"),
        ("uint8", "unit_float32"),
        ("uint8", "float"),
        ("uint8", "uint16"),
        ("unit", "uint8"),
        ("unit", "unit_float32"),
        ("float", "uint8"),
    ],
)
def test_dark_image_in_another_dtype(n_channels, fitted, given):
    image = np.random.default_rng(0).integers(5, 40, (40, 40, n_channels), np.uint8)
    features = SuperpixelFeatures(["bands", "color", "texture", "components"])
    expected = features.fit_transform([(CONVERSIONS[fitted](image), LABELS)])
    actual = features.transform([(CONVERSIONS[given](image), LABELS)])
    assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


def test_dtypes_mixed_in_fit():
    image = np.random.default_rng(0).integers(40, size=(40, 40, 5), dtype=np.uint8)
    table = SuperpixelFeatures("color").fit_transform([(image, LABELS), (image / 255, LABELS)])
    assert_allclose(table[16:], table[:16], rtol=1e-5)


@pytest.mark.parametrize("n_channels", [1, 3, 6, 30])
@pytest.mark.parametrize("value", [np.float32(1e20), np.finfo(np.float32).min, np.float64(1e200)])
def test_extreme_value_is_measured(n_channels, value):
    image = np.random.default_rng(0).random((40, 40, n_channels)).astype(value.dtype)
    image[3, 4, 0] = value
    assert np.isfinite(compute_table(image)).all(axis=None)
    row = compute_table(image, "bands").iloc[0]
    assert row["band_0_mean"] == pytest.approx(float(value) / 100, rel=1e-5)
    assert row["band_0_std"] == pytest.approx(abs(float(value)) * 0.99**0.5 / 10, rel=1e-5)


def test_image_of_mostly_fill_values_is_accepted():
    image = 300 * np.random.default_rng(0).random((40, 40), np.float32)
    image[:23] = -9999
    assert (compute_table(image)["L_mean"].iloc[-4:] > 30).all()


def test_rare_bright_objects_keep_their_order():
    image = np.random.default_rng(0).poisson(100, (400, 400)).astype(np.uint16)
    labels = np.zeros(image.shape, int)
    for label, value in enumerate((1000, 4000, 60000), 1):
        image[label * 50 :][:9, :9], labels[label * 50 :][:9, :9] = value, label
    lightness = SuperpixelFeatures("color").fit_transform([(image, labels)])[:, 0]
    assert (np.diff(lightness) > 0).all()


def test_missing_bands_are_skipped():
    image = np.random.default_rng(0).random((40, 40, 2))
    image[:15, :10, 1] = np.nan
    table = compute_table(image)
    assert table["band_1_mean"].iloc[4] == pytest.approx(image[15:20, :10, 1].mean())
    value_range = np.nanmin(image[..., 1]), np.nanmax(image[..., 1])
    expected, _ = np.histogram(image[15:20, :10, 1], 8, value_range)
    assert_allclose(table.filter(regex="^band_1_bin").iloc[4], expected / 50, atol=0.021)
    assert_array_equal(table.isna().any(axis=1), np.arange(16) == 0)
    assert all(name.startswith("band_1") for name in table.columns[table.isna().any()])


def test_segment_without_data_keeps_its_row():
    table = compute_table(np.where(LABELS == 5, np.nan, LABELS))
    assert_array_equal(table["L_mean"].isna(), np.arange(16) == 5)
    assert not table.drop(5, level="label").isna().any(axis=None)
    assert_array_equal(table["area"], 100)


def test_many_bands_give_principal_components():
    rng = np.random.default_rng(0)
    spectra = (rng.random((16, 3)) * [9, 3, 1]) @ rng.normal(size=(3, 200))
    table = compute_table(spectra[LABELS])
    assert table.shape == (16, 60)
    expected = PCA(1).fit_transform(spectra / spectra.std(axis=0))[:, 0]
    assert abs(np.corrcoef(table["component_0"], expected)[0, 1]) > 0.999


def test_fitted_spacing_and_bands_apply_to_pairs(photo):
    image = photo[:40, :40]
    segmentation = Segmentation.from_labels(LABELS, image, convert2lab=False, spacing=(2, 3))
    features = SuperpixelFeatures()
    assert_array_equal(
        features.fit_transform([segmentation]), features.transform([(image, LABELS)])
    )


def test_pipeline_gives_feature_names(photo):
    steps = make_pipeline(CASSegmenter(20), SuperpixelFeatures()).fit([photo[..., 0]])
    assert {"area", "L_mean", "near_L_ridge_4"} <= set(steps.get_feature_names_out())


def test_spacing_is_required_after_a_fit_with_several(photo):
    image = photo[:40, :40]
    X = [Segmentation.from_labels(LABELS, image, spacing=(size, size)) for size in (1, 2)]
    with pytest.raises(ValueError, match="spacing"):
        SuperpixelFeatures().fit(X).transform([(image, LABELS)])
