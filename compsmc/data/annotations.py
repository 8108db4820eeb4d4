"""A user's labels for some or all steps: checked, numbered, and matched with modules."""

from typing import Any

import numpy as np
import scipy


def numbered(name: str, labels: Any, lengths: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns [S] a number for each step, or -1; and the labels' names, if they are text.

    The argument `name` has a [T] array for each episode, or None for one without labels. Numbers
    stay as they are, with -1 or NaN for none. Names are numbered in sorted order, with "" for none.
    """
    if not hasattr(labels, "__len__") or len(labels) != len(lengths):
        raise ValueError(f"`{name}` must hold an array for each of the {len(lengths)} episodes.")
    arrays = {index: np.asarray(x) for index, x in enumerate(labels) if x is not None}
    padded = hasattr(labels, "shape")
    for index, array in arrays.items():
        if (
            array.ndim != 1
            or len(array) < lengths[index]
            or (len(array) > lengths[index] and not padded)
        ):
            raise ValueError(
                f"`{name}[{index}]` must have shape ({lengths[index]},), not {array.shape}."
            )
    text = any(array.dtype.kind in "UOST" for array in arrays.values())
    parts = [
        arrays[index][:length] if index in arrays else np.full(length, "" if text else -1)
        for index, length in enumerate(lengths)
    ]
    if text:
        items = [
            "" if item is None or item != item else str(item) for x in parts for item in x.tolist()
        ]
        names = tuple(sorted(set(items) - {""}, key=lambda x: (x.isdecimal() and len(x), x)))
        number = {"": -1} | {item: place for place, item in enumerate(names)}
        return np.array([number[item] for item in items], np.int32), names
    values = np.nan_to_num(np.concatenate(parts).astype(float), nan=-1)
    if np.any((values < -1) | (values >= 2**31) | (values != np.round(values))):
        raise ValueError(f"`{name}` must hold names, or whole numbers with -1 for no label.")
    return values.astype(np.int32), ()


def anchor_rows(anchors: Any, lengths: np.ndarray, most: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """`numbered`, for `anchors` that may be None and may call for `most` modules."""
    if anchors is None:
        return np.full(lengths.sum(), -1, np.int32), ()
    known, names = numbered("anchors", anchors, lengths)
    if known.max() >= most:
        raise ValueError(
            f"`anchors` call for {known.max() + 1} modules, but there are only {most}."
        )
    return known, names


def matched_accuracy(found: np.ndarray, truth: np.ndarray) -> float:
    """Returns the share of labelled steps that are right, under the best one-to-one matching.

    `found` [S] holds modules, and `truth` [S] labels, with -1 for none.
    """
    labelled = truth >= 0
    if not labelled.any():
        raise ValueError("No frame has a label, so there is no accuracy to report.")
    classes = np.unique(truth[labelled], return_inverse=True)[1]
    counts = np.zeros((classes.max() + 1, found.max() + 1))
    np.add.at(counts, (classes, found[labelled]), 1)
    return float(counts[scipy.optimize.linear_sum_assignment(-counts)].sum() / labelled.sum())
