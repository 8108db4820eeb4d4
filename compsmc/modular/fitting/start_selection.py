"""Runs the starts that suit the data, and keeps the best."""

from dataclasses import replace

import numpy as np

from compsmc.modular import starts
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.pilots import Pilots
from compsmc.modular.fitting.plan import GIVEN, Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.projection import find_idle_columns
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.fitting.skew import find_skewed_columns
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.effects import suits_effects
from compsmc.modular.starts.frames import mean_segment
from compsmc.modular.starts.motifs import spells_motifs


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
    if skewed := find_skewed_columns(data.episodes):
        plan = plan.choose("Their noise grows with their level.", skewed_columns=skewed)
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
    longest = min(length or np.inf, int(data.episodes.lengths.max()))
    rivals = contested and free and options.feedback is None and longest >= RULES.shortest_level
    long = longest >= RULES.shortest_wave
    pilots = Pilots(plan, data, long)
    if rivals and long and not options.restarts:
        chosen, found = run(starts.FromWindows(), "")
        ratio = mean_segment(found.path, first) / length if length else 1
        suits = found.number == (number or found.number) and 1 / 4 < ratio < 4
        # States that seldom change within an episode merely tell the episodes apart.
        switches = np.sum((np.diff(found.path) != 0) & ~first[1:])
        suits &= switches >= (first.sum() - 1) / 2
        lead = pilots.measure_lead(found) if suits else -np.inf
        if lead > 0:
            reason = f"Held out, its labels lead an AR-HMM's by {lead:.2f} nats a frame."
            return chosen.choose(reason, start=chosen.start), found
        reason = "Held out, its labels do better than those from recurring windows."
    if rivals and pilots.carried:
        return run(starts.FromLevels(), "Levels that jump on a moving baseline explain the data.")
    # The likelihood nearly always prefers feedback, even where that hides the modules' levels.
    levels = rivals and pilots.show_levels()
    reason += " Its labels are better without feedback." if levels else ""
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
