"""The numbers behind a plan's choices. Those of a start or a stage are its own fields."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Rules:
    """Each was set on the part of the suite that is developed on.

    Attributes:
        components: the most principal components in which modules differ.
        fewest_idle: fewer columns of noise do no harm, and one may tell something given the module.
        skew, fewest_for_skew: a column of so many values is skewed, if its steps are so many times
            larger in each quarter of its levels than in the one below.
        switch_weight: how many times the cost of an AR-HMM's further switches counts against it, if
            the windows' states are fully periodic, or keep all their links. Else it falls as the
            larger share squared. It is at most 1 if the AR-HMM needs no tempering, and so explains
            the data; unless those are periodic, and a long memory improves on it.
        periodicity: states are periodic if their autocorrelation comes back to this, and fully at
            twice that. An AR-HMM that explains the data demands that, unless a long memory pays.
        momentum: data are too smooth for `FromLevels` if, by this share of all cells, more steps go
            on in the direction of the last than turn back.
        level_lead: the nats a frame by which its labels must lead. Less is chance.
        tie: the nats a frame that the windows' states get, times that share. Against an AR-HMM that
            explains the data they must be periodic. An AR-HMM's labels get as many nats a cell, for
            each unit of `measure_contrast`.
        shortest_wave, longest_template: segment lengths, beyond which that start is not tried.
        shortest_level: briefer modules without feedback or jumps are a mere codebook of values.
        template_lead, fewest_for_templates: the nats a cell, and the frames, that templates need.
        priors, discrete_priors: the pseudo-frames that are tried.
        most_lagged, most_delayed: how many numbers a feedback above 1, and a delay line, may hold.
            The start's own feedback is tried on up to `most_lagged` columns.
        toll: the share of the user's labels that each doubling of the feedback must gain. A delay
            line must gain three times that.
        slack: the share of labels that may be lost for likelihood; half as much of the user's.
        narrow_lead: a lead over one module of fewer half nats a parameter is tested again.
        fewest_tasks, most_segments, task_noise: episodes are tasks if there are so many, of so few
            segments, with noise of so small a variance, which differs by as many nats a cell.
        fewest_for_memory: the labelled frames that real values need for a trained memory.
        frames_a_step, little_data: further training gets a step for each so many frames; and less
            weight decay from so many on.
        fewest_segments, segments_a_pair: a gate with a memory is tried from so many segments on,
            and so many for each pair of modules.
        fewest_if_certain: the same where labels are certain, or the gate has inputs.
        gates_worth, gate_units: the held-out nats a segment that it must gain, and its size.
    """

    components: int = 32
    fewest_idle: int = 4
    skew: float = 1.6
    fewest_for_skew: int = 200
    switch_weight: float = 30.0
    periodicity: float = 0.3
    momentum: float = 0.1
    level_lead: float = 0.05
    tie: float = 0.1
    shortest_wave: float = 80
    shortest_level: float = 10
    longest_template: float = 16
    template_lead: float = 0.1
    fewest_for_templates: int = 1000
    priors: tuple[float, ...] = (3.0, 30.0, 300.0)
    discrete_priors: tuple[float, ...] = (1.0, 3.0, 10.0, 30.0)
    most_lagged: int = 32
    most_delayed: int = 512
    toll: float = 0.003
    slack: float = 0.01
    narrow_lead: float = 6
    fewest_tasks: int = 100
    most_segments: float = 16
    task_noise: float = 0.25
    fewest_for_memory: int = 2000
    frames_a_step: int = 35
    little_data: int = 20_000
    fewest_segments: int = 200
    segments_a_pair: int = 2
    fewest_if_certain: int = 50
    gates_worth: float = 0.02
    gate_units: int = 24


RULES = Rules()
