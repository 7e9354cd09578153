"""The published algorithms, against plain NumPy versions of their equations."""

import pickle

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels import CAS_AS_PRINTED, DSLIC_AS_PRINTED, CASSegmenter, cas, dslic

STEP, N_SEEDS = 15, 88


def make_unmerged_parameters(preset, components):
    """The preset with N_SEEDS seeds, and so many segments that only a few specks are merged."""
    count = int(0.99 * components.max())
    return {**preset, "n_segments": count, "oversampling": N_SEEDS / count}


def test_cas_as_printed(photo):
    components, weights = naive.cas(photo, STEP)
    [seg] = CASSegmenter(**make_unmerged_parameters(CAS_AS_PRINTED, components)).fit_transform(
        [photo]
    )
    assert_allclose(seg.weights, weights, rtol=2e-3)
    assert naive.compare_partitions(seg.labels, components) > 0.97


@pytest.mark.parametrize("strength", [0.0, 1.0, 3.0])
def test_dslic_as_printed_and_plain_slic(photo, strength):
    components = naive.dslic(photo, STEP, strength)
    labels = dslic(
        photo, **make_unmerged_parameters(DSLIC_AS_PRINTED, components), structure=strength
    )
    assert naive.compare_partitions(labels, components) > 0.98


def test_structure_puts_more_segments_in_textured_areas():
    image = np.full((120, 240), 100.0)
    image[:, 120:] += np.random.default_rng(0).normal(0, 3, (120, 120))
    options = {"oversampling": 1, "value_range": (0, 255), "compactness": 20}
    plain, adjusted = (dslic(image, 100, structure=s, **options) for s in (0, 1))
    assert len(np.unique(plain[:, 120:])) < 60
    assert len(np.unique(adjusted[:, 120:])) > 70


def test_uniform_weights_are_an_equal_mapping(photo):
    equal = dict.fromkeys(["L", "a", "b", "contour", "texture", "spatial"], 3)
    assert_array_equal(cas(photo, 50, weights="uniform"), cas(photo, 50, weights=equal))
    assert (cas(photo, 50, weights="uniform") != cas(photo, 50)).any()


def test_a_noisy_feature_weighs_less_and_a_constant_one_nothing():
    rng = np.random.default_rng(0)
    image = np.dstack([np.indices((60, 60))[1] // 20, rng.random((60, 60)), np.ones((60, 60))])
    clean, noisy, constant = CASSegmenter(9, convert2lab=False).fit([image]).weights_[:3]
    assert clean > noisy > constant == 0


@pytest.mark.parametrize("preset", [CAS_AS_PRINTED, DSLIC_AS_PRINTED])
def test_presets_are_immutable_and_picklable(preset):
    assert pickle.loads(pickle.dumps(preset)) == preset
    with pytest.raises(TypeError):
        preset["max_iter"] = 1
