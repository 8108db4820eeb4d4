"""Picks the stages that a model needs, from its parts and its start's labels."""

import math
from dataclasses import replace

import numpy as np

from compsmc.modular.fitting.cloning import CloneSkills, can_clone
from compsmc.modular.fitting.gate_training import TrainGate
from compsmc.modular.fitting.joint_training import Train
from compsmc.modular.fitting.losses import GivenLabels, MarginalLikelihood
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.plan import Beginning, Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.fitting.stages import Stage
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.gates import Markov, Segment

USUAL_STEPS = 3000

# From random weights, a rate that falls to zero is what makes modules precise.
PRECISE = Train(
    learning_rate=5e-3,
    decay=True,
    averaging=1.0,
    weight_decay=0.0,
    batch_frames=512,
    patience=None,
    fitted=(),
)


def _train_networks(begun: Beginning, options: Options, steps: int) -> tuple[list[Stage], str]:
    """For modules whose weights are still random."""
    config, length = begun.model.config, begun.model.segment_length
    stage = replace(PRECISE, longest=int(np.clip(16 * length, 64, 512)))
    loss = MarginalLikelihood(method=options.method, num_particles=max(config.num_modules, 4))
    if begun.labels.max() < 0:
        loss = replace(loss, sticky=0.4, segment_length=length, curriculum=0.3)
        return [replace(stage, loss=loss, num_steps=steps)], "There are no labels to learn from."
    hidden = 0.25 * bool(config.feedback)
    first = replace(stage, loss=GivenLabels(hidden), num_steps=2 * steps // 3)
    loss = replace(loss, num_particles=min(loss.num_particles, 8), hidden_share=hidden)
    last = replace(stage, loss=loss, num_steps=steps - first.num_steps, learning_rate=2e-3)
    if options.method == "guided":
        # Where two modules begin alike, every particle may draw the wrong one. The low rate keeps
        # Adam's first steps from spoiling the fit so much that it looks like that.
        loss = replace(loss, lost_nats=10.0 + 3 * config.output_size)
        last = replace(last, loss=loss, learning_rate=2e-4)
    return [first, last], "The networks learn the labels, and then go on through the filter."


def _train_further(
    begun: Beginning, data: Data, options: Options, steps: int
) -> tuple[list[Stage], str]:
    """For modules that were regressed. Each stage is undone unless it pays on held-out data."""
    model, frames, stages = begun.model, len(begun.labels), list[Stage]()
    config, real = model.config, bool(model.config.real.any())
    # With more data, a prior counts for less.
    halvings = min(max(round(2 * math.log2(frames / RULES.little_data)), 0), 4)
    decay = Train.weight_decay / 2**halvings
    method = "guided" if options.method == "guided" else "merge"
    loss = MarginalLikelihood(method=method, num_particles=config.num_modules)
    loss = replace(loss, tempering=model.tempering)
    budget = int(np.clip(frames / RULES.frames_a_step, steps // 5, steps // 2)) or 1
    train = Train(
        loss=loss, num_steps=budget, learning_rate=4e-3 if real else 1e-2, weight_decay=decay
    )
    fixed = type(config.module_cell) in (Linear, DelayLine)
    if not fixed and begun.certain and method == "merge":
        stages.append(replace(train, loss=GivenLabels(), fitted=("noise",) + ("direct",) * real))
    elif not fixed or options.num_steps or method == "guided":
        stages.append(train)
    reason = "Each is kept only if it pays, held out." if stages else "The regression is the fit."

    gate = TrainGate(num_steps=max(steps // 5, 1), weight_decay=decay)
    segments = np.sum(begun.labels >= 0) / model.segment_length
    fewest = max(RULES.fewest_segments, RULES.segments_a_pair * config.num_modules**2)
    fewest = RULES.fewest_if_certain if begun.certain or config.input_size else fewest
    if config.gate != Markov():
        stages.append(replace(gate, least_gain=None))
    elif options.gate is None and config.num_modules > 1 and segments >= fewest:
        least = RULES.gates_worth / model.segment_length
        stages.append(replace(gate, gate=Segment(RULES.gate_units), least_gain=least))
        reason += f" A gate with a memory is tried, since there are {segments:,.0f} segments."
    elif options.gate is None:
        reason += f" The gate stays a Markov chain, since there are only {segments:,.0f} segments."
    if not fixed and not real and begun.certain and data.known.max() < 0 and config.num_modules > 1:
        # A parse is one of several that spell an episode, and learning just it costs nats.
        free = replace(train, loss=MarginalLikelihood(num_particles=3), fitted=("noise",))
        brief = replace(free, num_steps=max(steps // 20, 1), learning_rate=5e-3, patience=None)
        stages.append(brief)
    return stages, reason


def choose_stages(plan: Plan, data: Data, begun: Beginning, options: Options) -> Plan:
    """Returns `plan` with its stages."""
    steps, labelled = options.num_steps or USUAL_STEPS, begun.labels.max() >= 0
    if can_clone(begun.model.config) and labelled and options.method == "expand":
        stages: list[Stage] = [CloneSkills(steps, tempers=options.tempering is None)]
        reason = "Modules without memory learn their steps one by one."
    elif not begun.regressed:
        stages, reason = _train_networks(begun, options, steps)
    else:
        stages, reason = _train_further(begun, data, options, steps)
    # Networks can learn episodes by heart, and would then find all others novel.
    return replace(plan.choose(reason, stages=tuple(stages)), held_out=0.1 * (not begun.regressed))
