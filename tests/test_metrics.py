import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from mffl_jax.evaluation.analysis import analyse, p_by_source
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.metrics import confusion_matrix, summarize, wilson_interval
from tests.support import CLASSES

TABLE_11 = [
    (86.16, 67.53, 75.71, 94.53, 5.47, 32.47),
    (79.47, 93.37, 85.86, 88.12, 11.88, 6.63),
    (75.12, 78.44, 76.74, 86.93, 13.07, 21.56),
]


def test_mfflnet_table_10_gives_table_11():
    result = summarize(np.array([[4076, 651, 1309], [138, 5546, 256], [517, 782, 4725]]), CLASSES)
    assert [result[name] for name in ("accuracy", "macro_f1", "kappa")] == pytest.approx(
        [0.797056, 0.794376, 0.695721], abs=1e-6
    )
    for name, row in zip(CLASSES, TABLE_11, strict=True):
        rates = [
            100 * result["per_class"][name][rate] for rate in ("precision", "recall", "f1", "specificity", "far", "mdr")
        ]
        assert rates == pytest.approx(row, abs=0.011)


@pytest.mark.parametrize(
    ("confusion", "expected"),
    [
        ([[22, 2], [3, 18]], (0.89000, 0.88889, 0.77612)),
        ([[150, 0], [7, 41]], (0.97771, 0.96465, 0.89873)),
        ([[148, 2], [4, 44]], (0.96510, 0.96970, 0.91631)),
    ],
)
def test_bcfsnets_oa_aa_and_kappa_are_macro_precision_accuracy_and_cohens(confusion, expected):
    result = summarize(np.array(confusion), ("fire", "normal"))
    assert [result[name] for name in ("macro_precision", "accuracy", "kappa")] == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=30))
def test_metrics_agree_with_scikit_learn(pairs):
    true, predicted = np.array(pairs).T
    result = summarize(confusion_matrix(true, predicted, 3), CLASSES)
    assert result["confusion"] == sklearn.confusion_matrix(true, predicted, labels=range(3)).tolist()
    assert result["macro_f1"] == pytest.approx(sklearn.f1_score(true, predicted, average="macro"))
    assert result["macro_precision"] == pytest.approx(sklearn.precision_score(true, predicted, average="macro"))
    assert result["balanced_accuracy"] == pytest.approx(sklearn.balanced_accuracy_score(true, predicted))
    assert (result["fire_f1"] or 0) == pytest.approx(sklearn.f1_score(true == 1, predicted == 1))
    assert (result["kappa"] or 0) == pytest.approx(np.nan_to_num(sklearn.cohen_kappa_score(true, predicted)), abs=1e-9)


@given(st.integers(0, 50), st.integers(1, 50))
def test_intervals_agree_with_scipy(hits, misses):
    assert wilson_interval(hits, hits + misses) == pytest.approx(
        binomtest(hits, hits + misses).proportion_ci(method="wilson")
    )


def predictions_of(labels, p_fire, sources):
    probabilities = np.c_[1 - np.array(p_fire), p_fire]
    return Predictions(
        "test", ("normal", "fire"), list(map(str, range(len(labels)))), np.array(labels), probabilities, list(sources)
    )


def test_areas_recall_calibration_and_sources_by_hand():
    metrics = analyse(predictions_of([0, 0, 1, 1], [0.15, 0.45, 0.35, 0.85], "aabb"))
    fire = metrics["per_class"]["fire"]
    assert (fire["roc_auc"], fire["recall_at_1_percent_far"]) == (0.75, 0.5)
    assert fire["average_precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert metrics["calibration_error"] == pytest.approx((0.15 + 0.45 + 0.65 + 0.15) / 4)
    assert metrics["per_source"] == {"a": {"count": 2, "accuracy": 1}, "b": {"count": 2, "accuracy": 0.5}}


def test_more_clips_of_the_same_sources_do_not_narrow_the_interval():
    """Half of 40 sources are right, so the interval is a binomial's on 40: from 14 to 26."""
    for clips in (2, 50):
        sources = np.arange(40).repeat(clips)
        metrics = analyse(predictions_of(sources * 0, sources % 2, map(str, sources)))
        assert metrics["source_intervals"]["accuracy"] == pytest.approx([14 / 40, 26 / 40], abs=0.03)


def test_the_test_by_source_is_a_sign_test_when_sources_gain_alike():
    gains = np.repeat([1, 1, 1, 1, 1, 1, 1, -1, 0], 20)
    sources = list(map(str, np.arange(9).repeat(20)))
    assert p_by_source(sources, gains) == pytest.approx(binomtest(7, 8).pvalue)
