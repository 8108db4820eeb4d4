"""What the model's parts hand to each other."""

from typing import Any, NamedTuple, TypeAlias

from jax import Array

PyTree: TypeAlias = Any
Params: TypeAlias = dict[str, Any]

# In the model's units.
FLOOR = 1e-3  # the least standard deviation
FARTHEST = 10.0  # where filled-in values stop, or an unstable module would run away during a gap


class Seen(NamedTuple):
    """What a hypothesis makes of y. Modules see L past outputs, as F numbers each.

    Attributes:
        past: [L F] from the latest, with missing cells filled in.
        error: [F] the latest less its prediction; [0] if modules do not see it.
        log_density: [] of the cells that were seen, if it is known by then.
    """

    past: Array
    error: Array
    log_density: Array | None = None


class Hidden(NamedTuple):
    """One hypothesis after a step.

    Attributes:
        choice: [N] the active module, one-hot or relaxed; zeros before the first step.
        gate: the gate's state.
        module: the modules' shared state.
        drive: [F] the module's output, which sets the law of y. A Gaussian takes it as its mean.
        seen: what it makes of this step's y.
    """

    choice: Array
    gate: PyTree
    module: PyTree
    drive: Array
    seen: Seen


class Steering(NamedTuple):
    """How training overrules the gate at a step.

    Attributes:
        sticky: [] whether a fixed prior chooses in the gate's place, while the gate only learns.
        stay: [] that prior's logit for keeping the module; the others have 0.
        switch_cost: [] nats taken from any path that switches here.
    """

    sticky: Array
    stay: Array
    switch_cost: Array


class Cue(NamedTuple):
    """What the model knows at a step, whatever the hypothesis. Any leading axis is time.

    Attributes:
        x: [U] the input.
        y: [D] the output, NaN where missing; None if it is yet to be drawn.
        step: [] counted from 0.
        gap: [] the unobserved steps just before this one; -1 at the first step.
        live: [] false in the padding after an episode's end.
        spread: [N, ...] the modules' predictive covariances, where those change with the step.
        votes: [N] the context's, or None.
        steering: None, except in training.
        known: [] the only module allowed, or -1; None, except in training.
        ahead: the modules' drives [N, F] and `Seen` [N, ...], if they were run ahead; else None.
    """

    x: Array
    y: Any
    step: Array
    gap: Array
    live: Array
    spread: PyTree = None
    votes: Array | None = None
    steering: Steering | None = None
    known: Array | None = None
    ahead: PyTree = None


class Setup(NamedTuple):
    """What the filter takes as the model's parameters.

    Attributes:
        params: as from `init`.
        tempering: [] the factor on the log-density of y.
        spreads: [steps, N, ...] the predictive covariances of an episode without gaps, up to the
            step from which they stay the same; or None.
        temperature: [] that of Gumbel-softmax draws, which mix the modules; None for hard ones.
    """

    params: Params
    tempering: Any = 1
    spreads: PyTree = None
    temperature: Any = None


class Chain(NamedTuple):
    """An AR-HMM: module z gives the drive [x, past outputs, 1] @ weights[z].

    Attributes:
        weights: [N, U + L F + 1, F]
        covariance: [N, D, D] of Gaussian or Student-t noise, or None for another emission.
        transitions: [N + 1, N]; the last row is for the first frame.
        before: [D, D] the covariance of a y before the first, or None likewise.
        own: [N, ...] another emission's parameters.
    """

    weights: Any
    covariance: Any
    transitions: Any
    before: Any
    own: PyTree = None
