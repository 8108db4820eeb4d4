"""Scores a model against the truth. Only evaluation calls this."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import mannwhitneyu


def best_matching(agreement: np.ndarray) -> np.ndarray:
    """Returns [operations], the module for each, that maximises `agreement` [operations, N].

    Where there are too few modules, an operation gets -1.
    """
    operations, modules = linear_sum_assignment(np.nan_to_num(agreement), maximize=True)
    matching = np.full(len(agreement), -1)
    matching[operations] = modules
    return matching


def matching_by_paths(found: Sequence[np.ndarray], truth: np.ndarray, number: int) -> np.ndarray:
    """Returns [number], the module for each operation, by the steps on which they coincide."""
    counts = np.zeros((number, number))
    for path, true_path in zip(found, truth, strict=True):
        np.add.at(counts, (true_path[1 : len(path)], path[1:]), 1)
    return best_matching(counts)


def path_accuracy(found: Sequence[np.ndarray], truth: np.ndarray, matching: np.ndarray) -> float:
    """Returns the share of steps with the right module, for true paths [B, T].

    The first step is left out: with y_0 = 0, every operation gives the same y_1.
    """
    hits = [p[1:] == matching[t[1 : len(p)]] for p, t in zip(found, truth, strict=True)]
    return float(np.concatenate(hits).mean())


def correlation(found: np.ndarray, truth: np.ndarray) -> float:
    """Returns Pearson's r over the entries at which `truth` is not NaN; 0 if `found` is flat."""
    defined = ~np.isnan(truth)
    if np.ptp(found[defined]) == 0:
        return 0.0
    return float(np.corrcoef(found[defined], truth[defined])[0, 1])


def normalised_error(predictions: Sequence[np.ndarray], ys: np.ndarray) -> float:
    """Returns the MSE over the mean of y**2, from the second step on, for `ys` [B, T, D]."""
    true = np.concatenate([y[1 : len(p)] for p, y in zip(predictions, ys, strict=True)])
    found = np.concatenate([prediction[1:] for prediction in predictions])
    return float(np.mean((found - true) ** 2) / np.mean(true**2))


def auroc(higher: Sequence[float], lower: Sequence[float]) -> float:
    """Returns the chance that one of `higher` exceeds one of `lower`. A tie counts for half."""
    return float(mannwhitneyu(higher, lower).statistic / (len(higher) * len(lower)))


def covering(found: np.ndarray, truth: np.ndarray) -> float:
    """Returns the mean over frames of the best Jaccard overlap of a true segment with a found one.

    Both are labels [T], of which only the changes count.
    """
    ours, true = (np.cumsum(np.append(0, x[1:] != x[:-1])) for x in (found, truth))
    shared = np.zeros((true[-1] + 1, ours[-1] + 1))
    np.add.at(shared, (true, ours), 1)
    overlaps = shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared)
    return float(overlaps.max(axis=1)[true].mean())
