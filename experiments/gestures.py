"""One person's gestures, from their origin: Bulling, Blanke and Schiele (2014), under the GPL 3."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io

from compsmc.data.downloads import Remote

ORIGIN = Remote(
    "sequences/gestures.mat",
    "https://raw.githubusercontent.com/andreas-bulling/ActRecTut"
    "/e122877362f388a9a2a8d1d4b50fb4148c0794f3/Data/subject1_gesture/data.mat",
    "667e27583751d0e606cff528461103664452925d221cfd1aed85986b4ab3517b",
)
_COLUMNS = [f"s{sensor}_{axis}" for sensor in (1, 2, 3) for axis in ("ax", "ay", "az", "gx", "gy")]
_FRAMES_AVERAGED, _LONGEST_REST, _TEST_ONE_IN = 4, 32, 5


def rounds(path: Path) -> list[pd.DataFrame]:
    """Returns a table for each round of the 11 gestures, with the rest before it. Rest is 0."""
    try:
        found = scipy.io.loadmat(path)
        raw = np.column_stack([found["data"], found["labels"].ravel() - 1.0])
        blocks = raw[: len(raw) // _FRAMES_AVERAGED * _FRAMES_AVERAGED]
        blocks = blocks.reshape(len(raw) // _FRAMES_AVERAGED, _FRAMES_AVERAGED, len(_COLUMNS) + 1)
    except (KeyError, IndexError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(f"{path} does not hold the gestures. Get it from {ORIGIN.url}.") from error
    table = pd.DataFrame(blocks[..., :-1].mean(axis=1), columns=_COLUMNS)
    table["label"] = blocks[:, _FRAMES_AVERAGED // 2, -1].astype(int)
    moving, tables, end = table.label[table.label > 0], [], 0
    for number, own in moving.groupby((moving.diff() < 0).cumsum()):
        begin, end = max(own.index[0] - _LONGEST_REST, end), own.index[-1] + 1
        split = "train" if (number + 1) % _TEST_ONE_IN else "test"
        tables.append(table[begin:end].assign(split=split))
    return tables
