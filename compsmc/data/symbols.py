"""Arrays of text, such as syllables, as arrays of codes."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

Symbols = dict[int, tuple[str, ...]]


def _as_array(episode: Any) -> np.ndarray:
    if isinstance(episode, str):
        return np.array(list(episode), object)
    return episode if isinstance(episode, np.ndarray) else np.array(episode, object)


def _is_text(array: np.ndarray) -> bool:
    kind = array.dtype.kind
    return kind in "UT" or (kind == "O" and any(isinstance(x, str) for x in array.flat))


def _text(cell: Any) -> str:
    return "" if cell is None or cell != cell else str(cell)


def coded(
    ys: Any, asked: Callable[[int, int], bool], known: Symbols | None = None
) -> tuple[Any, Symbols]:
    """Returns `ys` with each symbol replaced by its place among its column's, and those symbols.

    Args:
        ys: episodes, each an array or a string with a symbol a letter. "" and None are missing.
            Anything without text is returned as it is.
        asked: says, from a column's place and the number of columns, whether it holds symbols.
        known: the symbols of each such column, if they are not to be taken from `ys`.
    """
    if not isinstance(ys, list | tuple) and not (
        isinstance(ys, np.ndarray) and ys.dtype.kind in "UTO"
    ):
        return ys, {}
    if len(ys) and isinstance(ys, np.ndarray) and ys.ndim == 1 and isinstance(ys[0], str):
        ys = [ys]  # a plain vector
    arrays = [_as_array(x) for x in ys if not hasattr(x, "dtype") or x.dtype.kind in "UTO"]
    if (
        len(arrays) < len(ys)
        or not any(map(_is_text, arrays))
        or not all(x.ndim in (1, 2) and x.size for x in arrays)
    ):
        return ys, {}
    tables = [x.astype(object).reshape(len(x), -1) for x in arrays]
    if len({table.shape[1] for table in tables}) > 1:
        raise ValueError("The episodes of `ys` differ in their number of columns.")
    whole, symbols = np.concatenate(tables), {}
    for place, column in enumerate(whole.T):
        texts = list(map(_text, column))
        if not asked(place, whole.shape[1]):
            try:
                column[:] = [float(text or "nan") for text in texts]
            except ValueError as error:
                raise ValueError(
                    f"Column {place} of `ys` holds text ({error}). To model it as symbols, pass "
                    f"emission='categorical', or with emission={{{place}: 'categorical'}}."
                ) from None
            continue
        symbols[place] = known[place] if known else tuple(sorted(set(texts) - {""}))
        codes = {"": np.nan} | {symbol: code for code, symbol in enumerate(symbols[place])}
        if strange := set(texts) - set(codes):
            raise ValueError(
                f"Column {place} of `ys` holds {min(strange)!r}, which the model never met. "
                f"Its symbols are {', '.join(map(repr, symbols[place]))}."
            )
        column[:] = [codes[text] for text in texts]
    return np.split(whole.astype(float), np.cumsum(list(map(len, tables)))[:-1]), symbols


def spell_integers(ys: Any, symbols: Symbols) -> Any:
    """Returns episodes with each integer as text, in the columns whose `symbols` are all numerals.

    There a 2 means the symbol "2". Only a float is a symbol's place, as in `Recordings`.
    """
    places = [x for x, texts in symbols.items() if all(t.lstrip("-").isdecimal() for t in texts)]
    if not places or not isinstance(ys, list | tuple | np.ndarray) or not np.iterable(ys[0]):
        return ys
    tables = [_as_array(x).astype(object).reshape(len(x), -1) for x in ys]
    if not any(isinstance(x, Integral) for table in tables for x in table[:, places].flat):
        return ys
    for table in tables:
        table[:, places] = np.frompyfunc(_text, 1, 1)(table[:, places])
    return tables


def spelled(ys: np.ndarray, symbols: Symbols) -> np.ndarray:
    """Undoes `coded` for one episode [T, D] without gaps."""
    table = ys.astype(object) if symbols else ys
    for place, texts in symbols.items():
        table[:, place] = np.array(texts, object)[ys[:, place].astype(int)]
    return table
