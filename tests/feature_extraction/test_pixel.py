import numpy as np
import pytest
from helpers import assert_valid_labels, make_disc, make_disc_mask
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.color import rgb2lab
from sklearn.pipeline import make_pipeline, make_union

from sklearn_superpixels import (
    BandFeatures,
    CASSegmenter,
    ContourFeatures,
    FeatureImage,
    FunctionFeatures,
    LabFeatures,
    TextureFeatures,
    cas,
    dslic,
)
from sklearn_superpixels.metrics import achievable_segmentation_accuracy


def make_paper_pipeline(first):
    return make_pipeline(first, ContourFeatures(), TextureFeatures(), CASSegmenter(40))


def test_pipeline_matches_raw_image(photo):
    masked_image = np.where(np.indices(photo.shape)[1] % 50 < 45, photo, np.nan)
    for image in (photo, photo[..., 0], masked_image):
        assert_array_equal(
            make_paper_pipeline(LabFeatures()).fit_transform([image])[0], cas(image, 40)
        )
    bands = np.dstack([photo, photo[::-1]])
    [segmentation] = make_paper_pipeline(BandFeatures(channel_axis=-1)).fit_transform([bands])
    assert_array_equal(segmentation, cas(bands, 40, channel_axis=-1))
    [smooth] = LabFeatures(sigma=1).transform([photo])
    assert_array_equal(dslic(smooth, 40), dslic(photo, 40, sigma=1))


@pytest.mark.parametrize("dropped", range(3))
def test_passthrough_removes_channels(photo, dropped):
    steps, groups = make_paper_pipeline(LabFeatures()), [["L", "a", "b"], ["contour"], ["texture"]]
    steps.set_params(**{steps.steps[dropped][0]: "passthrough"}).fit([photo])
    del groups[dropped]
    assert steps[-1].weight_names_.tolist() == [*groups[0], *groups[1], "spatial"]


def test_color_and_depth(photo):
    scene = np.dstack([photo, np.indices(photo.shape[:2])[0] * 1e-3])
    [features] = make_pipeline(
        LabFeatures(bands=[0, 1, 2], value_range=(0, 255)), BandFeatures(bands=[3])
    ).fit_transform([scene])
    assert features.names == ("L", "a", "b", "band_3")
    assert_allclose(features.channels["a"], rgb2lab(photo)[..., 1], atol=0.05)
    assert features.image is scene
    with pytest.raises(ValueError, match="BandFeatures"):
        LabFeatures().transform([scene])
    with pytest.raises(ValueError, match="bands must"):
        BandFeatures(bands=[4]).transform([scene])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_function_channel_is_scale_invariant(segmenter_class, unit):
    depth = FunctionFeatures(lambda image: (make_disc() + 1e6) * unit, names="depth")
    steps = make_pipeline(LabFeatures(), depth, segmenter_class(16))
    [segmentation] = steps.fit_transform([np.zeros((64, 64))])
    assert segmentation.weight_names == ("L", "depth", "spatial")
    assert achievable_segmentation_accuracy(make_disc_mask(), segmentation) > 0.99


def test_function_outputs(tmp_path):
    Image.fromarray(make_disc()).save(tmp_path / "disc.png")
    [features] = make_pipeline(
        FunctionFeatures(lambda image: np.dstack([image, image])[2::4, 2::4]),
        FunctionFeatures(lambda image: image),
        FunctionFeatures(
            lambda image, fill: {"dark": np.where(image < 99, 1, fill)}, kw_args={"fill": np.nan}
        ),
    ).fit_transform([tmp_path / "disc.png"])
    assert features.names == ("feature_0", "feature_1", "feature_2", "dark")
    assert ((features.channels["feature_0"] > 130) == make_disc_mask()).mean() > 0.97
    assert_valid_labels(cas(features, 9), 9, ~make_disc_mask())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (FunctionFeatures(lambda image: image[1:]), r"shape \(63, 64\)"),
        (FunctionFeatures(lambda image: np.stack([image] * 8)), "channels last"),
        (FunctionFeatures(lambda image: image * np.inf), "infinite"),
        (FunctionFeatures(np.sqrt, names=["p", "q"]), "names must"),
        (FunctionFeatures("ndvi"), "func must"),
        (ContourFeatures(low=9, high=3), "high"),
        (make_pipeline(LabFeatures(), LabFeatures()), "already in use"),
        (make_pipeline(CASSegmenter(), LabFeatures()), "before the segmenter"),
    ],
)
def test_invalid_input_raises(step, message):
    with pytest.raises((ValueError, TypeError), match=message):
        step.fit_transform([make_disc()])


def test_union_of_pixel_steps_raises():
    union = make_union(LabFeatures(), TextureFeatures(), ContourFeatures())
    assert not hasattr(FeatureImage({"x": make_disc()}), "__array__")
    with pytest.raises((ValueError, TypeError, AttributeError)):
        make_pipeline(union, CASSegmenter(4)).fit([make_disc()], None).score(
            [make_disc()], [make_disc()]
        )
