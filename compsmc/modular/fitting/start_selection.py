"""Runs the starts that suit the data, and keeps the best."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compsmc.modular import starts
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.plan import GIVEN, Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.projection import find_idle_columns
from compsmc.modular.fitting.regressions import Design, Labelled
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.effects import suits_effects
from compsmc.modular.starts.frames import mean_segment
from compsmc.modular.starts.motifs import spells_motifs


class _Labelling(NamedTuple):
    """Labels, and what modules that are regressed on them make of held-out frames.

    Attributes:
        found: the start's result.
        nats, path_nats: the log-likelihood a frame given the labels, and what those cost.
        waves: whether a long memory predicts best.
    """

    found: Found
    nats: float
    path_nats: float
    waves: bool


def _rate_labels(plan: Plan, data: Data, found: Found, waves: bool) -> _Labelling:
    """All labels get the same memories to choose from, so no start wins by its own model.

    The long one is among them if there may be `waves`.
    """
    only = Found(found.path.max() + 1, path=found.path)
    labelled = Labelled(data.episodes, only, StudentT(), plan.project(data))
    memories = labelled.list_memories()
    linear = [x for x in memories if x[1] == Linear()]
    memories = list(dict.fromkeys([linear[1], linear[-1], *memories[-1:] * waves]))
    trials = labelled.try_designs([Design(StudentT(), *x) for x in memories], RULES.priors[1:])
    best = max(trials, key=lambda x: x.labelled_nats)
    return _Labelling(found, best.labelled_nats, labelled.path_nats, best.design.cell != Linear())


def _run_pilot(plan: Plan, data: Data, feedback: int, waves: bool) -> _Labelling:
    """Rates the labels of a quick AR-HMM."""
    quick = starts.FromChain(feedback=feedback, restarts=1, searched=4000, finished=4000)
    found = replace(plan, start=quick, num_modules=plan.num_modules or 4).search(data)
    return _rate_labels(plan, data, found, waves)


def _compare_windows(plan: Plan, data: Data, windows: Found, pilot: _Labelling) -> float:
    """Returns their lead over the `pilot`, in held-out nats a frame net of the switches."""
    if windows.number == 1 and not pilot.waves:
        return -np.inf
    shared = np.where(pilot.found.path >= 0, windows.path, -1)  # the same frames, if there are any
    ours = _rate_labels(plan, data, Found(0, path=shared) if shared.max() >= 0 else windows, True)
    kept, saved = (windows.notes or {})["recurrence"], pilot.path_nats - ours.path_nats
    weight, tie = RULES.switch_weight * kept**2, RULES.tie * kept
    if pilot.waves:
        weight = max(weight, 1) * RULES.wave_weight
    elif pilot.found.tempering == 1:  # it explains the data, so its likelihood can be believed
        weight, tie = min(weight, 1), 0
    elif ours.waves:
        weight *= RULES.wave_weight
    return ours.nats - pilot.nats + (weight * saved if saved > 0 else saved) + tie


def _screen_columns(plan: Plan, data: Data, options: Options) -> Plan:
    """Leaves out the columns, and the principal components, that tell nothing."""
    size, layout = data.episodes.ys.shape[1], data.blank.layout
    if options.demonstrations or not isinstance(plan.emission, Gaussian):
        return plan
    screens = data.known.max() < 0 and options.noise in (None, "module_full") and not options.reset
    if idle := find_idle_columns(data.episodes) if screens else ():
        names = ", ".join(layout.columns[x] if layout else str(x) for x in idle)
        reason = f"These tell nothing, being independent of the past and of all else: {names}."
        plan = plan.choose(reason, idle_columns=idle)
    wide = replace(plan, components=RULES.components)
    if (screens or size > RULES.components) and (found := wide.project(data)).rotates:
        reason = f"Modules differ only in the {len(found.scales)} that lead and are not noise."
        return plan.choose(reason, components=wide.components)
    return plan


def select_start(data: Data, options: Options, label: str | None) -> tuple[Plan, Found]:
    """Returns a plan that has only its start, and what that finds."""
    emission = data.blank.config.emission
    number, length = options.num_modules, options.segment_length
    brief, first = Brief(data.episodes, data.known, emission, number), data.episodes.first
    real, free = isinstance(emission, Gaussian), data.known.max() < 0
    fields: dict = {"num_modules": number, "segment_length": length, "seed": options.seed}
    fields |= {"objects": options.objects, "effector": options.effector}
    plan = Plan(start=starts.FromChain(), emission=emission, **fields)
    plan = _screen_columns(plan, data, options)

    def run(start: Start, reason: str) -> tuple[Plan, Found]:
        given = {x: getattr(options, x) for x in ("feedback", "tempering", "restarts")}
        given = {name: x for name, x in given.items() if x is not None and hasattr(start, name)}
        chosen = plan.choose(reason, start=replace(start, **given) if given else start)  # type: ignore[type-var]
        return chosen, chosen.search(data, label)

    if options.start:
        return run(options.start, GIVEN)
    if options.demonstrations and not suits_effects(data.blank.scene, brief.emissions):
        return run(starts.FromLikelihood(), "Objects share the skills, or actions are discrete.")
    if options.demonstrations:
        return run(starts.FromEffects(), "The skills of demonstrations show in where they end.")
    if real and options.reset:
        return run(starts.FromTemplates(), "Modules that start afresh play out alike every time.")
    if not free and starts.FromLabels().suffice(brief):
        return run(starts.FromLabels(), "The anchors show every module, and enough switches.")
    if free and spells_motifs(brief):
        return run(starts.FromMotifs(), "The symbols' order is seldom met backwards.")

    reason, contested = "Linear modules suit most data.", real and number != 1
    long = min(length or np.inf, int(data.episodes.lengths.max())) >= RULES.shortest_wave
    unsettled = contested and free and options.feedback is None
    pilot = functools.cache(lambda feedback: _run_pilot(plan, data, feedback, long))
    if unsettled and long and not options.restarts:
        chosen, found = run(starts.FromWindows(), "")
        ratio = mean_segment(found.path, first) / length if length else 1
        suits = found.number == (number or found.number) and 1 / 4 < ratio < 4
        # States that seldom change within an episode merely tell the episodes apart.
        switches = np.sum((np.diff(found.path) != 0) & ~first[1:])
        suits &= switches >= (first.sum() - 1) / 2
        lead = _compare_windows(plan, data, found, pilot(1)) if suits else -np.inf
        if lead > 0:
            reason = f"Held out, its labels lead an AR-HMM's by {lead:.2f} nats a frame."
            return chosen.choose(reason, start=chosen.start), found
        reason = "Held out, its labels do better than those from recurring windows."
    # The likelihood nearly always prefers feedback, even where that hides the modules' levels.
    levels = unsettled and pilot(0).nats - pilot(0).path_nats > pilot(1).nats - pilot(1).path_nats
    reason += " Those that are found without feedback do best, held out." * levels
    chosen, found = run(starts.FromChain(feedback=0 if levels else None), reason)
    length = length or mean_segment(found.path, first)
    driven = options.feedback or data.episodes.inputs.size
    playable = contested and options.reset is None and not driven
    if playable and length <= RULES.longest_template and len(first) >= RULES.fewest_for_templates:
        length = max(length, starts.FromTemplates.segment_length)
        templates, few = starts.FromTemplates(segment_length=length), min(found.number, 8)
        trial = replace(plan, start=replace(templates, restarts=1), num_modules=few)
        lead = (trial.search(data).nats - found.nats) / len(plan.project(data).scales)
        if lead > RULES.template_lead:
            return run(templates, f"Templates fit {lead:.2f} nats a cell better than an AR-HMM.")
    return chosen, found
