import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from mffl_jax.evaluation.metrics import confusion_matrix, precision_recall, summarize, wilson_interval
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


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_precision_recall_curves_agree_with_scikit_learn(pairs):
    is_class, scores = map(np.array, zip(*pairs, (True, 3), strict=True))
    precision, recall = precision_recall(is_class, scores.astype(float))
    assert precision @ np.diff(recall, prepend=0) == pytest.approx(sklearn.average_precision_score(is_class, scores))
