"""A `Fit` as named arrays and a JSON record.

The arrays are `params/N` for each leaf, the fit's traces and likelihoods by their names, the
measured `summit/...`, the searches' `scales`, and `last/...`, from which they go on. The record has
the `layout` of the parameters, each leaf's `constraints`, the `methods` with the one that ran last
added, the `filter_options`, and the fit's other fields.
"""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from compsmc import filter as smc
from compsmc.estimate.ascent import GradientAscent
from compsmc.estimate.fit import Fit, Progress
from compsmc.estimate.fitting import list_searches
from compsmc.estimate.iterated import IteratedFiltering
from compsmc.estimate.parameters import PyTree, describe, is_array, step_name
from compsmc.estimate.problem import pose
from compsmc.estimate.surface import Summit

_SETTINGS = (
    GradientAscent,
    IteratedFiltering,
    smc.Discounted,
    smc.SoftResampling,
    smc.OptimalTransport,
)
_BRANCHES: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple, "NoneType": lambda _: None}
_RECORDED = "converged", "message", "num_particles"
_MEASURED = "log_likelihood", "log_likelihood_error"
_TRACED = "trace", "trace_log_likelihoods", "search_log_likelihoods"


class MissingArgument(ValueError):
    """Names an argument of `maximum_likelihood` that a file cannot hold."""


def _write_layout(tree: PyTree) -> Any:
    """Returns [type, keys, children] for a branch, None for an array, and text for another leaf."""
    parts, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda x: x is not tree)
    if parts and not parts[0][0]:
        return (
            None
            if is_array(tree)
            else tree
            if isinstance(tree, str | bool)
            else type(tree).__name__
        )
    names = [step_name(step) for (step,), _ in parts]
    keys = [x if isinstance(x, int) else str(x) for x in names]
    return [type(tree).__name__, keys, [_write_layout(part) for _, part in parts]]


def _read_layout(layout: Any, arrays: Iterator[np.ndarray], foreign: list[str]) -> PyTree:
    """A branch of another type becomes an ordered dict, and is noted in `foreign`."""
    if not isinstance(layout, list):
        return next(arrays) if layout is None else layout
    kind, keys, children = layout
    parts = [_read_layout(child, arrays, foreign) for child in children]
    foreign += [] if kind in _BRANCHES else [kind]
    branch = _BRANCHES.get(kind, collections.OrderedDict)
    return branch(parts if branch in (list, tuple) else zip(keys, parts, strict=True))


def _write_setting(value: Any) -> Any:
    if type(value) in _SETTINGS or isinstance(value, Mapping):
        kind, fields = (
            ("dict", value) if isinstance(value, Mapping) else (type(value).__name__, vars(value))
        )
        return {"type": kind, "fields": {name: _write_setting(x) for name, x in fields.items()}}
    value = value.item() if isinstance(value, np.generic | jax.Array) else value
    return value if isinstance(value, str | float | int | None) else {"type": "own"}


def _read_setting(value: Any, argument: str) -> Any:
    if not isinstance(value, dict):
        return value
    if value["type"] == "own":
        raise MissingArgument(argument)
    fields = {name: _read_setting(x, argument) for name, x in value["fields"].items()}
    return {kind.__name__: kind for kind in (dict, *_SETTINGS)}[value["type"]](**fields)


def pack(fit: Fit) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the arrays and the record of `fit`. They hold neither the model nor the data."""
    if not isinstance(fit, Fit):
        raise TypeError(f"`save` takes a model, a task or a Fit, not {type(fit).__name__}.")
    progress, leaves = fit._progress, filter(is_array, jax.tree.leaves(fit.params))
    arrays = {f"params/{place}": leaf for place, leaf in enumerate(leaves)}
    arrays |= {name: getattr(fit, name) for name in _MEASURED + _TRACED}
    arrays |= {f"summit/{name}": value for name, value in vars(fit._summit).items()}
    arrays |= {
        "scales": progress.scales,
        "last/scales": progress.last_scales,
        "last/ends": progress.ends,
    }
    record = {name: getattr(fit, name) for name in _RECORDED}
    record |= {"layout": _write_layout(fit.params), "constraints": fit._space.rules}
    return arrays, record | (
        fit._stored
        or {
            "methods": [_write_setting(search) for search in (*progress.searches, progress.last)],
            "filter_options": _write_setting(dict(fit._get_problem().options)),
        }
    )


def unpack(
    arrays: dict[str, Any],
    record: dict[str, Any],
    *,
    model: smc.Model | None = None,
    ys: PyTree = None,
    inputs: PyTree = None,
    params: PyTree = None,
    method: Any = None,
    filter_options: Mapping[str, Any] | None = None,
) -> Fit:
    """Undoes `pack`. The keywords are those of `maximum_likelihood`, as `compsmc.load` explains."""
    count, foreign = sum(name.startswith("params/") for name in arrays), list[str]()
    found = _read_layout(record["layout"], (arrays[f"params/{i}"] for i in range(count)), foreign)
    if params is not None:
        given, stored = jax.tree.leaves(params), jax.tree.leaves(found)
        if list(map(np.shape, given)) != list(map(np.shape, stored)):
            raise MissingArgument("params")
        leaves = [x if is_array(x) else own for x, own in zip(stored, given, strict=True)]
        found = jax.tree.unflatten(jax.tree.structure(params), leaves)
    space, found = describe(found, record["constraints"])
    problem = None
    searches: list[Any] = [None]
    if model is not None:
        if ys is None or (foreign and params is None):
            raise MissingArgument("ys" if ys is None else "params")
        options = filter_options or _read_setting(record["filter_options"], "filter_options")
        problem = pose(model, found, ys, inputs, space, options)
        own = method and list_searches(method)
        searches = (
            [*own, own[-1]] if own else [_read_setting(x, "method") for x in record["methods"]]
        )
    summit = Summit(**{x.name: arrays[f"summit/{x.name}"] for x in dataclasses.fields(Summit)})
    ends = arrays["scales"], searches[-1], arrays["last/scales"], arrays["last/ends"]
    fields: dict[str, Any] = {name: record[name] for name in _RECORDED}
    fields |= {name: float(arrays[name]) for name in _MEASURED} | {x: arrays[x] for x in _TRACED}
    return Fit(
        params=found,
        **fields,
        _space=space,
        _summit=summit,
        _progress=Progress(tuple(searches[:-1]), *ends),
        _problem=problem,
        _stored=None if problem else {name: record[name] for name in ("methods", "filter_options")},
    )
