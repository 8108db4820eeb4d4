"""A grammar that people can read."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from compsmc.data.segments import Segments, cut_segments
from compsmc.modular.analysis import parsing
from compsmc.modular.analysis.contexts import Memories, find_contexts
from compsmc.modular.analysis.parsing import UNSEEN, Parse, join_symbols, parse_episodes
from compsmc.modular.fitted import FittedModel, match_episodes
from compsmc.modular.posterior.inference import Inference
from compsmc.modular.posterior.sampling import sample

_LONGEST_MEMORY, _STRINGS = 8, 5
_LEAST_GAIN = 0.005  # nats a piece
# Blocks share their counts and their smoothing, so their spread understates a gain's error. This
# factor, and so many nats in all, were set by simulation: see experiments/error_rates.py.
_WIDENING, _SHARED_ERROR = 1.2, 2.0
_MOST_GENERATED, _LONGEST_GENERATED = 50_000, 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Grammar:
    """What `grammar` finds, as pandas tables. Print it for a summary.

    A piece is a segment of a path, or one copy of a motif in a segment that plays it several times.
    Only observed steps count, and no context reaches across a gap.

    Attributes:
        motifs: each `module`'s `name` and `pieces`; for symbols a row for each of its commonest
            strings, with that `string`'s `count`.
        parse: each piece's `episode`, `first` step, `steps`, `module` and `name`, and its `string`.
        contexts: where a Markov chain is wrong, most telling first. After `context`, `next` came
            `count` times `out_of` so many: a `probability`, with a 95% interval from `low` to
            `high`, where the chain says `markov`. `nats` is what the context gains over its own
            shorter end, and `p` is corrected for all contexts tested. `modules` and `next_module`
            give numbers for the names.
        durations: for each module's `name`, the share of its segments that last so many `steps`,
            as `observed` and as `generated` by the model.
        repeats: likewise, how many `times` in a row each symbol and each motif is played.
        memory: for each `memory`, in pieces, the held-out `log_likelihood` of a piece's module,
            and its `gain` over the memory before, to within twice `standard_error` at 95%.
        reach: the longest memory that gains more than two standard errors, and 0.005 nats.
    """

    motifs: pd.DataFrame
    parse: pd.DataFrame
    contexts: pd.DataFrame
    durations: pd.DataFrame
    repeats: pd.DataFrame
    memory: pd.DataFrame
    reach: int

    def __str__(self) -> str:
        motifs = self.motifs.groupby("module").head(2).to_string(index=False)
        contexts = self.contexts.loc[:9, :"markov"].round(2).to_string(index=False)
        return f"{motifs}\n\nThe last {self.reach} of the pieces help to predict the next.\n" + (
            f"Where a Markov chain is wrong:\n{contexts}"
            if len(self.contexts)
            else "No context differs from a Markov chain."
        )


def _count_runs(sequences: Iterable[Iterable[Any]]) -> Counter[tuple[Any, int]]:
    each = (itertools.groupby(sequence) for sequence in sequences)
    return Counter((x, sum(1 for _ in run)) for runs in each for x, run in runs if x != UNSEEN)


def _tally(found: Parse) -> tuple[Counter, Counter]:
    """Counts (module, steps) among the segments, and (symbol or motif, times) among the runs."""
    pieces, whole = cut_segments(*found[:3]), cut_segments(found.paths, found.observed)
    names = np.array(found.names, object)
    copies = _count_runs(np.split(names[pieces.modules], np.flatnonzero(pieces.places == 0)))
    long = {name for name, motif in zip(found.names, found.motifs, strict=True) if len(motif) > 1}
    repeats = _count_runs(found.texts) + Counter({x: n for x, n in copies.items() if x[0] in long})
    return Counter(zip(names[whole.modules], whole.lengths.tolist(), strict=True)), repeats


def _tabulate_shares(unit: str, observed: Counter, generated: Counter) -> pd.DataFrame:
    rows = [(*run, observed[run], generated[run]) for run in sorted(observed | generated)]
    table = pd.DataFrame(rows, columns=["name", unit, "observed", "generated"])
    counts = table[both := ["observed", "generated"]].astype(float)
    table[both] = (counts / counts.groupby(table.name).transform("sum")).fillna(0)
    return table


def _generate(model: FittedModel, found: Parse, seed: int, *data: Any) -> Parse:
    """Parses samples with the lengths, the inputs and the gaps of some episodes in `data`."""
    episodes = match_episodes(model, *data)[1]
    lengths = episodes.lengths.clip(max=_LONGEST_GENERATED)
    lengths = lengths[: np.searchsorted(lengths.cumsum(), _MOST_GENERATED) + 1]
    drives = [episodes.inputs[a : a + n] for a, n in zip(episodes.starts, lengths, strict=False)]
    like: Any = {"inputs": drives} if drives[0].size else {"lengths": lengths}
    drawn = sample(model, seed=seed, **like)
    paths, texts = [x.path for x in drawn], parsing.spell_episodes(model, [x.ys for x in drawn])
    observed = [x[:n] for x, n in zip(found.observed, lengths, strict=False)]
    restarts = [parsing.find_restarts(*x, found.motifs) for x in zip(paths, texts, strict=False)]
    return Parse(paths, observed, restarts or None, found.names, texts, found.motifs)


def measure_memory(pieces: Segments) -> tuple[pd.DataFrame, int]:
    """Returns `Grammar.memory` and `Grammar.reach`."""
    memories = Memories(pieces, _LONGEST_MEMORY)
    nats, blocks = memories.log_probabilities(0 * memories.blocks), memories.blocks
    gains, free = np.diff(nats, axis=0, prepend=nats[:1]), max(blocks.max(), 1)
    spread = np.array([np.linalg.norm(np.bincount(blocks, x - x.mean())) for x in gains])
    spread *= np.sqrt(1 + 1 / free) * stats.t.ppf(stats.norm.cdf(2), free) / 2  # for few blocks
    errors = np.hypot(_WIDENING * spread, _SHARED_ERROR * gains.any(axis=1)) / len(blocks)
    table = pd.DataFrame({"memory": range(len(nats)), "log_likelihood": nats.mean(axis=1)})
    table["gain"], table["standard_error"] = gains.mean(axis=1), errors
    helps = table.gain > np.maximum(2 * table.standard_error, _LEAST_GAIN)
    return table, int((table.memory * helps).max())


def grammar(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    results: Sequence[Inference] | None = None,
    seed: int = 0,
) -> Grammar:
    """Parses episodes into the model's modules, and describes their order.

    The contexts and the memory are counted from the parse, whatever the model's gate.

    A context of 2 to 5 pieces is listed if it makes some module likelier, by over 0.05, than both
    the Markov chain and the context's own shorter end do. The memory predicts each episode from the
    others, by smoothed counts.

    Args:
        model, ys, inputs, lengths, groups, seed: as for `infer`.
        results: what `infer` gave for these episodes, to save it the work.
    """
    found = parse_episodes(model, ys, results, inputs, lengths, groups=groups, seed=seed)
    pieces, names, texts = cut_segments(*found[:3]), found.names, found.texts
    parse = pd.DataFrame({"episode": pieces.owners, "first": pieces.first, "steps": pieces.lengths})
    parse["module"], parse["name"] = pieces.modules, np.array(names, object)[pieces.modules]
    motifs = parse.groupby(["module", "name"], as_index=False).agg(pieces=("steps", "size"))
    if texts:
        parse["string"] = [join_symbols(texts[i][a:b]) for i, a, b in zip(*pieces[:3], strict=True)]
        usual = ((k, parsing.count_strings(pieces, texts, k)) for k in motifs.module)
        rows = [(k, join_symbols(x), n) for k, some in usual for x, n in some.most_common(_STRINGS)]
        motifs = motifs.merge(pd.DataFrame(rows, columns=["module", "string", "count"]))
    tallies = _tally(found), _tally(_generate(model, found, seed, ys, inputs, lengths))
    durations, repeats = map(_tabulate_shares, ("steps", "times"), *tallies)
    contexts = find_contexts(pieces, names)
    return Grammar(motifs, parse, contexts, durations, repeats, *measure_memory(pieces))
