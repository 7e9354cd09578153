import inspect
import pickle

import joblib
import numpy as np
import pytest
from helpers import assert_valid_labels, make_disc, make_disc_mask
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.exceptions import NotFittedError

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, Segmentation, cas, dslic
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

PAIRS = [(cas, CASSegmenter), (dslic, DSLICSegmenter)]


@pytest.fixture(scope="module")
def batch(photos):
    return [photos[0][:90, :130], photos[1][100:211, 200:300], photos[0][200:280, :99, 1]]


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize(("function", "estimator"), PAIRS)
def test_function_and_estimator_agree(function, estimator, batch):
    defaults = {k: p.default for k, p in inspect.signature(function).parameters.items()}
    del defaults["image"], defaults["mask"]
    assert {**defaults, "memory": None, "verbose": False} == estimator().get_params()
    assert_same(estimator(40).fit_transform(batch), [function(image, 40) for image in batch])


def test_fitted_attributes(segmenter_class, batch):
    segmenter = segmenter_class(40)
    segs = segmenter.fit_transform(batch)
    assert segmenter.image_weights_.shape == (3, len(segmenter.weight_names_))
    assert_allclose([segmenter.weights_.sum(), *segmenter.image_weights_.sum(axis=1)], 1)
    assert_array_equal(segmenter.image_weights_[2, 1:3], 0)  # The gray image has no chroma.
    assert segmenter.n_iter_ == 3
    assert not hasattr(segmenter, "labels_")
    for image, seg, centers in zip(batch, segs, segmenter.cluster_centers_, strict=True):
        assert_valid_labels(seg, 40)
        assert seg.image is image
        expected = ndimage.center_of_mass(np.ones(seg.shape), seg.labels, range(40))
        assert_allclose(centers, expected, atol=1e-4)


@pytest.mark.parametrize("weights", ["adaptive", "shared", "uniform", {"L": 2, "a": 1}])
def test_transform_depends_only_on_the_image(batch, weights):
    segmenter = CASSegmenter(30, weights=weights)
    segs = segmenter.fit_transform(batch)
    state = joblib.hash(segmenter)
    assert_same(segs, segmenter.transform(batch))
    assert_same(segs[1:2], segmenter.transform(batch[1:2]))
    assert joblib.hash(segmenter) == state
    assert_same(segs, pickle.loads(pickle.dumps(segmenter)).transform(batch))
    fitted = CASSegmenter(30, weights=weights).fit(batch)
    assert_same(fitted.cluster_centers_, [seg.centers for seg in segs])


def test_shared_weights_are_reused(batch, photo):
    segmenter = CASSegmenter(30, weights="shared").fit(batch)
    [seg] = segmenter.transform([photo])
    assert_allclose(seg.weights, segmenter.weights_)
    assert not np.allclose(CASSegmenter(30).fit([photo]).weights_, segmenter.weights_)


@pytest.mark.no_bounds_check
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_labels_do_not_depend_on_jobs(segmenter_class, batch, backend):
    with joblib.parallel_config(backend):
        segs = segmenter_class(30, n_jobs=2).fit_transform(batch)
    assert_same(segs, segmenter_class(30).fit_transform(batch))
    assert segs[0].image is batch[0]


def test_score_is_mean_asa(segmenter_class):
    images, stripes = [make_disc(), make_disc()], np.indices((64, 64))[0] // 5
    segmenter = segmenter_class(16).fit(images)
    [seg] = segmenter.transform(images[:1])
    striped = achievable_segmentation_accuracy(stripes, seg)
    score = segmenter.score(
        images, [make_disc_mask(), [stripes, make_disc_mask()]], sample_weight=[1, 2]
    )
    assert score == pytest.approx((2 + striped) / 3, abs=0.005)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_segments", value) for value in (0, -3, 16.5, True, "9", None)),
        *(("compactness", value) for value in (0, np.nan, np.inf, True)),
        ("max_iter", 0),
        ("sigma", -1),
        ("merge", "best"),
        ("approximate", "no"),
        ("n_jobs", 0),
        ("channel_axis", "last"),
        ("spacing", (1, 1, 1)),
        ("spacing", (0, 1)),
        ("value_range", (1, 1)),
        ("init", [1, 2]),
        ("init", [[1, 200]]),
    ],
)
def test_invalid_parameter_raises(method, segmenter_class, name, value):
    with pytest.raises(ValueError, match=name):
        method(make_disc(), **{name: value})
    with pytest.raises(ValueError, match=name):
        segmenter_class(**{name: value}).fit([make_disc()])


@pytest.mark.parametrize("weights", ["best", {}, {"hue": 1}, {"L": -1}, {"L": 0}, np.ones(4)])
def test_invalid_weights_raise(weights):
    with pytest.raises(ValueError, match="weights"):
        cas(make_disc(), weights=weights)


@pytest.mark.parametrize("image", [np.ones((9, 9)), np.ones((9, 9, 3)), "photo.jpg"])
def test_single_image_as_batch_raises(segmenter_class, image):
    with pytest.raises(ValueError, match=r"\[X\].*X\[\.\.\., None\].*cas\(X\)"):
        segmenter_class().fit(image)


def test_transform_needs_fit(segmenter_class):
    with pytest.raises(NotFittedError):
        segmenter_class().transform([make_disc()])


def test_segmentation_acts_as_its_labels(photo):
    [seg] = CASSegmenter(20).fit_transform([photo])
    assert_array_equal(photo[seg == 3], photo[seg.labels == 3])
    assert_array_equal((seg + 1)[5], seg[5] + 1)
    assert (seg.shape, seg.ndim, seg.dtype, seg.max()) == (photo.shape[:2], 2, np.int32, 19)
    with pytest.raises(AttributeError):
        seg.n_segments = 3
    with pytest.raises(TypeError, match="frozen"):
        seg += 1


def test_from_labels_and_paint():
    seg = Segmentation.from_labels([[10**12, 5], [-7, 5]])
    assert_array_equal(seg, [[1, 0], [-1, 0]])
    assert_array_equal(seg.centers, [[0.5, 1], [0, 0]])
    assert_array_equal(seg.paint([0.5, 2]), [[2, 0.5], [np.nan, 0.5]])
    assert_array_equal(seg.paint(np.uint8([3, 4]), fill=-1), [[4, 3], [-1, 3]])
    assert seg.paint(np.eye(2)).shape == (2, 2, 2)
    with pytest.raises(ValueError, match="each of 2 segments"):
        seg.paint([1, 2, 3])
