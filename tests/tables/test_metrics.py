"""The metrics of tables against closed forms and SciPy, and the axes of their plots."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flowrun.data.tables.columns import CategoricalColumn, ContinuousColumn
from flowrun.evaluation import table_metrics
from flowrun.evaluation.table_plots import NumberAxis, wrap_label

NUMBERS = [ContinuousColumn(name="a"), ContinuousColumn(name="b")]
integers = st.lists(st.integers(-3, 3), min_size=2, max_size=30).map(lambda values: np.array(values, float))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(integers, integers)
def test_the_ks_distance_equals_scipys(a, b):
    assert table_metrics.compute_ks_distance(a, b) == pytest.approx(stats.ks_2samp(a, b).statistic)


def test_marginal_distances_count_missing_values():
    columns = [CategoricalColumn(name="kind", categories=["u", "v"]), NUMBERS[0]]
    real = np.array([[0, 1], [1, 2], [np.nan, np.nan], [np.nan, np.nan]])
    assert table_metrics.compute_marginal_distances(real, real[:2], columns) == {"kind": 0.5, "a": 0.5}


def test_the_pair_distance_sees_a_lost_dependency():
    a = np.arange(1000.0)
    independent = np.c_[a, a % 10 * 100 + a // 10]
    distances = table_metrics.compute_pair_distances(np.c_[a, a], independent, NUMBERS)
    assert distances == {"a, b": pytest.approx(0.9)}  # 10 of 100 equally likely cells are shared


@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_detection_auc_approaches_that_of_the_likelihood_ratio(shift):
    real, samples = np.random.default_rng(0).normal(size=(2, 1500, 2))
    auc = table_metrics.compute_detection_auc(real, samples + np.array([shift, 0]), NUMBERS)
    assert auc == pytest.approx(stats.norm.cdf(shift / 2**0.5), abs=0.04)


@pytest.mark.parametrize(("sigma", "is_log"), [(0.3, False), (2, True)])
def test_bins_lie_between_integers_and_heavy_tails_get_a_log_axis(sigma, is_log):
    values = np.random.default_rng(0).lognormal(4, sigma, 3000).round()
    axis = NumberAxis(ContinuousColumn(name="a", step=1, is_integer=True), values)
    assert axis.is_log == is_log
    assert (axis.compute_edges(40) % 1 == 0.5).all()


def test_long_labels_stay_distinct():
    assert len({wrap_label(f"{'long ' * 20}{ending}") for ending in "ab"}) == 2
