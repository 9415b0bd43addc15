"""Two-sample comparisons of table rows, in which a category is an index and a missing value is NaN."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from flowrun.data.tables.columns import AnyColumn, CategoricalColumn

FOLD_COUNT = 3
MAX_DETECTION_COLUMNS = 128
MAX_TREE_CATEGORIES = 250
PAIR_BIN_COUNT = 10
MAX_PAIR_CATEGORIES = 50
MAX_PAIRS = 2000


def select_evenly(items: list, limit: int) -> list:
    return items[:: math.ceil(len(items) / limit)] if items else []


def rank_categories(values: np.ndarray, limit: int) -> np.ndarray:
    """Return the rank of each of `values` by frequency. Those from `limit` on share one rank."""
    _, inverse, counts = np.unique(np.nan_to_num(values, nan=-1), return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(np.argsort(-counts, kind="stable"))[inverse], limit)


def compute_total_variation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the total variation distance between the frequencies of the indices in `a` and in `b`."""
    size = max(a.max(), b.max()) + 1
    return float(
        np.abs(np.bincount(a, minlength=size) / len(a) - np.bincount(b, minlength=size) / len(b)).sum() / 2
    )


def compute_ks_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Kolmogorov-Smirnov distance, with a missing value counted as the largest number."""
    a, b = (np.sort(np.nan_to_num(values, nan=np.inf)) for values in (a, b))
    points = np.concatenate([a, b])
    return float(
        np.abs(a.searchsorted(points, "right") / len(a) - b.searchsorted(points, "right") / len(b)).max()
    )


def compute_marginal_distances(
    real: np.ndarray, samples: np.ndarray, columns: Sequence[AnyColumn]
) -> dict[str, float]:
    """Return the total variation distance of each modeled categorical column, and KS for each other."""
    distances = {}
    for column, a, b in zip(columns, real.T, samples.T, strict=True):
        if column.is_condition or column.is_constant:
            continue
        if isinstance(column, CategoricalColumn):
            distances[column.name] = compute_total_variation(
                *(np.nan_to_num(x + 1).astype(int) for x in (a, b))
            )
        else:
            distances[column.name] = compute_ks_distance(a, b)
    return distances


def assign_bins(real: np.ndarray, samples: np.ndarray, column: AnyColumn) -> list[np.ndarray]:
    """Return the bins of `real` and of `samples`: common categories, or the deciles of `real` and missing."""
    values = np.concatenate([real, samples])
    if isinstance(column, CategoricalColumn):
        bins = rank_categories(values, MAX_PAIR_CATEGORIES)
    else:
        present = real[~np.isnan(real)]
        fractions = np.arange(1, PAIR_BIN_COUNT) / PAIR_BIN_COUNT
        edges = np.quantile(present, fractions, method="lower") if len(present) else present
        # A value that spans several deciles gets a bin of its own.
        repeated = edges[1:][np.diff(edges) == 0]
        edges = np.unique([*edges, *np.nextafter(repeated, -np.inf)])
        bins = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    return np.split(bins, [len(real)])


def compute_pair_distances(
    real: np.ndarray, samples: np.ndarray, columns: Sequence[AnyColumn]
) -> dict[str, float]:
    """Return the total variation distance between the contingency tables of each pair of columns."""
    indices = select_evenly(
        [i for i, column in enumerate(columns) if not column.is_constant], MAX_DETECTION_COLUMNS
    )
    bins = {index: assign_bins(real[:, index], samples[:, index], columns[index]) for index in indices}
    pairs = [
        (i, j)
        for i, j in itertools.combinations(indices, 2)
        if not (columns[i].is_condition and columns[j].is_condition)
    ]
    distances = {}
    for i, j in select_evenly(pairs, MAX_PAIRS):
        cells = (
            first * (MAX_PAIR_CATEGORIES + 1) + second for first, second in zip(bins[i], bins[j], strict=True)
        )
        distances[f"{columns[i].name}, {columns[j].name}"] = compute_total_variation(*cells)
    return distances


def compute_detection_auc(real: np.ndarray, samples: np.ndarray, columns: Sequence[AnyColumn]) -> float:
    """Return the cross-validated ROC AUC of gradient-boosted trees that tell `samples` from `real` rows.

    `samples` has the same number of consecutive rows for each real row. They may share its conditions, so
    they share its fold.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import
    from sklearn.metrics import roc_auc_score
    from threadpoolctl import threadpool_limits

    indices = select_evenly(list(range(len(columns))), MAX_DETECTION_COLUMNS)
    rows = np.concatenate([real, samples])[:, indices].astype(float)
    is_categorical = np.array([isinstance(columns[index], CategoricalColumn) for index in indices])
    for position, values in enumerate(rows.T):
        if is_categorical[position]:
            values[:] = rank_categories(values, MAX_TREE_CATEGORIES)
        else:  # a fold may lack every present value, which scikit-learn rejects
            np.nan_to_num(values, copy=False, nan=np.nanmin(values, initial=0) * 2 - 1)
    is_sample = np.arange(len(rows)) >= len(real)
    folds = (
        np.concatenate([np.arange(len(real)), np.arange(len(samples)) * len(real) // len(samples)])
        % FOLD_COUNT
    )
    classifier = HistGradientBoostingClassifier(
        max_iter=int(np.clip(len(real) // 5, 10, 100)),
        min_samples_leaf=int(np.clip(len(real) // 10, 3, 20)),
        categorical_features=is_categorical,
        random_state=0,
    )
    scores = []
    with threadpool_limits(1, "openmp"):  # threads that compete for a core are many times slower
        for fold in range(FOLD_COUNT):
            classifier.fit(rows[folds != fold], is_sample[folds != fold])
            scores.append(
                roc_auc_score(is_sample[folds == fold], classifier.decision_function(rows[folds == fold]))
            )
    return float(np.mean(scores))


def compute_auc_error(real_count: int, sample_count: int) -> float:
    """Return the standard error of an AUC near 0.5, which is that of the Mann-Whitney statistic."""
    return math.sqrt((real_count + sample_count + 1) / (12 * real_count * sample_count))
