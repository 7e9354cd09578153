"""Training tables, groups, segment probabilities and scikit-learn's tools around masks."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_superpixels as sp

IMAGES, MASKS = sp.datasets.make_scenes(6, (40, 48), random_state=0)
SEGMENTATIONS = sp.CASSegmenter(30).fit_transform(IMAGES)
COLOR = sp.SuperpixelFeatures("color")
MODELS = [sp.SuperpixelClassifier(GaussianNB(), COLOR, smoothing=0.5), sp.SuperpixelPropagation()]


def test_the_training_table_is_the_classifiers_problem():
    masks = [None, np.where(SEGMENTATIONS[1] < 10, MASKS[1], -1), *MASKS[2:]]
    table = sp.make_training_table(SEGMENTATIONS, masks)
    assert_array_equal(np.bincount(table.groups), [0, 10, 30, 30, 30, 30])
    assert table.data.shape[1] == len(table.feature_names) == 145
    counts = [
        np.bincount(MASKS[group][SEGMENTATIONS[group] == label])
        for group, label in zip(table.groups, table.labels, strict=True)
    ]
    assert_array_equal(table.target, [each.argmax() for each in counts])
    areas = np.array([each.max() for each in counts])
    assert_allclose(table.sample_weight, areas / areas.mean())
    ridge = RidgeClassifier().fit(table.data, table.target, table.sample_weight)
    model = sp.SuperpixelClassifier(RidgeClassifier()).fit(SEGMENTATIONS, masks)
    actual = SEGMENTATIONS[0].paint(ridge.predict(table.features.transform(SEGMENTATIONS[:1])))
    assert_array_equal(actual, model.predict(SEGMENTATIONS[:1])[0])


class RecordingFold(GroupKFold):
    recorded = []  # noqa: RUF012

    def split(self, X, y=None, groups=None):
        self.recorded.append(groups)
        return super().split(X, y, groups)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(RidgeClassifier(), {"alpha": [1, 2]}, cv=RecordingFold(2)),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=RecordingFold(2)),
        CalibratedClassifierCV(GaussianNB(), cv=RecordingFold(2)),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(GaussianNB(), cv=RecordingFold(2))),
        GridSearchCV(AdaBoostClassifier(), {"n_estimators": [2]}, cv=RecordingFold(2)),
    ],
)
def test_inner_splitters_get_the_image_of_each_row(estimator, routing):
    RecordingFold.recorded.clear()
    with sklearn.config_context(enable_metadata_routing=routing):
        sp.SuperpixelClassifier(estimator, COLOR).fit(SEGMENTATIONS, MASKS)
    assert_array_equal(RecordingFold.recorded[-1], np.arange(6).repeat(30))


@pytest.mark.parametrize("model", MODELS)
def test_segment_probabilities_paint_to_pixel_probabilities(model):
    model = sklearn.clone(model).fit(SEGMENTATIONS[:4], MASKS[:4])
    tables, maps = model.predict_segment_proba(SEGMENTATIONS), model.predict_proba(SEGMENTATIONS)
    for segmentation, table, expected in zip(SEGMENTATIONS, tables, maps, strict=True):
        assert table.shape == (30, len(model.classes_))
        assert_array_equal(segmentation.paint(table), expected)
    assert not hasattr(sp.SuperpixelClassifier(RidgeClassifier()), "predict_segment_proba")


@pytest.mark.parametrize("model", MODELS)
def test_cross_val_predict_gives_aligned_probabilities_for_mixed_sizes(model):
    masks = [np.where(mask == 0, 9, mask) if i == 0 else mask for i, mask in enumerate(MASKS)]
    classes, pipeline = (
        np.unique(np.concatenate(masks, None)),
        make_pipeline(sp.CASSegmenter(30), model),
    )
    maps = cross_val_predict(pipeline, IMAGES, masks, cv=3, method="predict_proba")
    assert [each.shape for each in maps] == [(*mask.shape, len(classes)) for mask in masks]
    assert not maps[0][..., -1].any()  # Its training fold lacks the class 9.
    for actual, expected in zip(
        maps, cross_val_predict(pipeline, IMAGES, masks, cv=3), strict=True
    ):
        assert_array_equal(classes[actual.argmax(axis=2)], expected)


@pytest.mark.parametrize("model", MODELS)
def test_scorer_names_are_refused_with_the_fix(model):
    fix = r"make_pixel_scorer\(f1_score, average='macro'\)"
    pipeline = make_pipeline(sp.CASSegmenter(30), model)
    with pytest.raises(ValueError, match=fix):
        cross_val_score(pipeline, IMAGES, MASKS, scoring="f1_macro", cv=2)
    with pytest.raises(ValueError, match=fix):
        GridSearchCV(pipeline, {}, scoring=["f1_macro"], refit=False, cv=2).fit(IMAGES, MASKS)
    with pytest.raises(ValueError, match=fix):
        get_scorer("f1_macro")(sklearn.clone(pipeline).fit(IMAGES, MASKS), IMAGES, MASKS)
    own = make_scorer(lambda truths, masks: np.mean(truths[0] == masks[0]))
    assert cross_val_score(pipeline, IMAGES, MASKS, scoring=own, cv=2).min() > 0.3


@pytest.mark.parametrize("last", [*MODELS, RidgeClassifier()])
def test_a_table_step_before_the_classifier_is_refused_with_the_fix(last):
    with pytest.raises(ValueError, match=r"features=SuperpixelFeatures\(\)"):
        make_pipeline(sp.CASSegmenter(30), sp.SuperpixelFeatures(), last).fit(IMAGES, MASKS)


def test_graphs_name_their_node_features():
    steps = make_pipeline(sp.CASSegmenter(30), sp.SuperpixelGraph(COLOR)).fit(IMAGES)
    assert steps.get_feature_names_out().tolist()[:2] == ["L_mean", "a_mean"]
    graph = sp.SuperpixelGraph("precomputed").fit([(SEGMENTATIONS[0], np.eye(30, 2))])
    assert graph.get_feature_names_out().tolist() == ["x0", "x1"]
