"""Chooses a family of models and a number of modules, and labels the steps."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compsmc.modular.labelling.regressions import Regressions
from compsmc.modular.labelling.search import (
    Solution,
    Steps,
    merge_twins,
    resize,
    restart,
    schwarz,
)
from compsmc.modular.labelling.templates import Templates

_STEPS_A_TEMPLATE = 750
_LONGEST_TEMPLATE_TRIED = 16
_FIRST_NUMBER = 4
_MOST_COMPARED = 8


class Guess(NamedTuple):
    """Labelled episodes.

    Attributes:
        steps: some or all of those given, with their guessed labels as `known`.
        number: the number of modules in use.
        reset: whether templates explain them, so that modules should start afresh at a switch.
    """

    steps: Steps
    number: int
    reset: bool


class _Candidate(NamedTuple):
    family: Regressions | Templates
    best: Solution


def _regressions(rng: np.random.Generator, steps: Steps, length: float, number: int) -> _Candidate:
    family = Regressions(steps, length)
    return _Candidate(family, restart(rng, family, number))


def _templates(rng: np.random.Generator, steps: Steps, length: float, number: int) -> _Candidate:
    count = max(_STEPS_A_TEMPLATE * max(number, _MOST_COMPARED) // steps.ys.shape[1], 1)
    family = Templates(rng, Steps(*(part[:count] for part in steps)), length)
    return _Candidate(family, restart(rng, family, number))


def _curved(rng: np.random.Generator, straight: _Candidate) -> _Candidate:
    """Returns nonlinear regressions from the same labels, if they are worth their parameters."""
    family, best = straight
    curves = family.curved(rng, len(best.merit)) if isinstance(family, Regressions) else None
    if curves is None:
        return straight
    curved = _Candidate(curves, curves.continued(best))
    return curved if schwarz(*curved) > schwarz(*straight) else straight


def _settled(rng: np.random.Generator, start: _Candidate, number: int | None) -> _Candidate:
    """Finds the number of modules, or merges twins among `number`; with curves if they help."""
    family, best = start
    best = resize(rng, family, best) if number is None else best
    if (curved := _curved(rng, _Candidate(family, best))).family is not family:
        family, best = curved.family, restart(rng, curved.family, len(best.merit), curved.best)
        best = resize(rng, family, best) if number is None else best
    return _Candidate(family, best if number is None else merge_twins(family, best))


def may_be_templates(segment_length: float, number: int | None, steps: Steps) -> bool:
    """Whether templates are worth trying."""
    return number != 1 and not steps.inputs.size and segment_length <= _LONGEST_TEMPLATE_TRIED


def templates_fit_better(
    rng: np.random.Generator, steps: Steps, segment_length: float, number: int | None
) -> bool:
    """Compares templates with regressions, by Schwarz's criterion."""
    trial = rng, steps, segment_length, min(number or _FIRST_NUMBER, _MOST_COMPARED)
    return schwarz(*_templates(*trial)) > schwarz(*_regressions(*trial))


def guess_labels(
    rng: np.random.Generator,
    steps: Steps,
    segment_length: float,
    number: int | None = None,
    reset: bool | None = None,
) -> Guess:
    """Labels `steps`, which are in random order. Modules that are known keep their numbers.

    Args:
        rng: for the restarts.
        steps: the episodes.
        segment_length: a rough idea of how long a module lasts.
        number: the most modules to use, or None to find out.
        reset: whether to use templates or regressions, or None to take what fits better.
    """
    first = number or steps.kept or _FIRST_NUMBER
    trial = min(first, _MOST_COMPARED)

    @functools.cache
    def start(kind: Callable[..., _Candidate], modules: int) -> _Candidate:
        return kind(rng, steps, segment_length, modules)

    free = reset is None and may_be_templates(segment_length, first, steps)
    if free:
        reset = schwarz(*start(_templates, trial)) > schwarz(*start(_regressions, trial))
    found = _settled(rng, start(_templates if reset else _regressions, first), number)
    if free and reset and schwarz(*_curved(rng, start(_regressions, trial))) > schwarz(*found):
        reset, found = False, _settled(rng, start(_regressions, first), number)
    return Guess(found.family.labelled(found.best), len(found.best.merit), bool(reset))
