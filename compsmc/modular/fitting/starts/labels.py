"""Starts from labels, which EM guesses with regressions or with templates."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from compsmc.modular.em.regressions import Regressions
from compsmc.modular.em.search import Rng, prune, resize, restart
from compsmc.modular.em.steps import Solution, StepFamily, Steps
from compsmc.modular.em.templates import Templates
from compsmc.modular.fitting.starts.base import Brief, Found, Start

_STEPS_A_TEMPLATE = 750
_LONGEST_TEMPLATE_TRIED = 16
_FIRST_NUMBER = 4
_MOST_COMPARED = 8


class _Candidate(NamedTuple):
    family: StepFamily
    best: Solution

    @property
    def score(self) -> float:
        return self.family.score(self.best)


def _restarted(rng: Rng, family: StepFamily, brief: Brief, number: int) -> _Candidate:
    family.starts = brief.restarts or family.starts
    return _Candidate(family, restart(rng, family, number))


def _regressions(rng: Rng, brief: Brief, number: int) -> _Candidate:
    return _restarted(rng, Regressions(brief.steps, brief.segment_length), brief, number)


def _templates(rng: Rng, brief: Brief, number: int) -> _Candidate:
    count = max(_STEPS_A_TEMPLATE * max(number, _MOST_COMPARED) // brief.steps.ys.shape[1], 1)
    some = Steps(*(part[:count] for part in brief.steps))
    return _restarted(rng, Templates(rng, some, brief.segment_length), brief, number)


def _curved(rng: Rng, straight: _Candidate) -> _Candidate:
    """Returns nonlinear regressions from the same labels, if they are worth their parameters."""
    family, best = straight
    curves = family.curved(rng, len(best.merit)) if isinstance(family, Regressions) else None
    if curves is None:
        return straight
    curved = _Candidate(curves, curves.continued(best))
    return curved if curved.score > straight.score else straight


def _settled(rng: Rng, start: _Candidate, number: int | None) -> _Candidate:
    """Finds the number of modules, or merges twins among `number`; with curves if they help."""
    family, best = start
    best = resize(rng, family, best) if number is None else best
    if (curved := _curved(rng, _Candidate(family, best))).family is not family:
        family, best = curved.family, restart(rng, curved.family, len(best.merit), curved.best)
        best = resize(rng, family, best) if number is None else best
    return _Candidate(family, best if number is None else prune(family, best, family.needs))


def _may_be_templates(brief: Brief) -> bool:
    short = brief.segment_length <= _LONGEST_TEMPLATE_TRIED and not brief.steps.inputs.size
    return short and brief.num_modules != 1 and brief.reset is None and not brief.feedback


def templates_fit_better(rng: Rng, brief: Brief) -> bool:
    """Compares templates with regressions by Schwarz's criterion, if they are worth trying."""
    trial = rng, brief, min(brief.num_modules or _FIRST_NUMBER, _MOST_COMPARED)
    return _may_be_templates(brief) and _templates(*trial).score > _regressions(*trial).score


@dataclasses.dataclass(frozen=True)
class FromLabels(Start):
    """Suits many short episodes. Templates call for modules that start afresh at a switch."""

    def find(self, rng: Rng, brief: Brief) -> Found:
        number, reset = brief.num_modules, brief.reset
        first = number or brief.steps.kept or _FIRST_NUMBER
        trial = max(min(first, _MOST_COMPARED), brief.steps.kept)

        @functools.cache
        def start(kind: Callable[..., _Candidate], modules: int) -> _Candidate:
            return kind(rng, brief, modules)

        if free := _may_be_templates(brief):
            reset = start(_templates, trial).score > start(_regressions, trial).score
        found = _settled(rng, start(_templates if reset else _regressions, first), number)
        if free and reset and _curved(rng, start(_regressions, trial)).score > found.score:
            reset, found = False, _settled(rng, start(_regressions, first), number)
        feedback = int(not reset) if brief.feedback is None else brief.feedback
        labelled, notes = found.family.labelled(found.best), {"restarts": found.family.starts}
        return Found(len(found.best.merit), feedback, bool(reset), labelled, notes=notes)
