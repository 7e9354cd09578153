"""Classifiers with default features and smoothing, as release 0.1.0 stored them."""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from sklearn_superpixels import tiling

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("index", range(3), ids=["gray", "float_color", "22_bands"])
def test_stored_classifier_keeps_columns_and_results(index):
    path = Path(__file__).with_name("format_1_classifiers.pickle")
    model, segmentation, expected = pickle.loads(path.read_bytes())[index]
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict_proba([segmentation])[0], expected, atol=1e-4)
    mask = tiling.predict_tiled(model, segmentation.image, segmentation.labels, tile_size=16)
    assert (mask == model.predict([segmentation])[0]).all()
    assert model.get_params()["features"] is None
