"""A grammar that people can read."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from compsmc.modular.analysis.contexts import Memories, surprising
from compsmc.modular.analysis.parsing import Parsed, joined, parsed, pieces_of, strings, texts_of
from compsmc.modular.fitted import FittedModel, matched
from compsmc.modular.posterior.inference import Inference
from compsmc.modular.posterior.sampling import sample

_LONGEST_MEMORY = 8
_LEAST_GAIN = 0.005  # nats a piece
_STRINGS = 5
_MOST_GENERATED, _LONGEST_GENERATED = 50_000, 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Grammar:
    """What `grammar` finds, as pandas tables. Print it for a summary.

    A piece is a segment of a path, or one copy of a motif in a segment that plays it several times.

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
            and its `gain` over the memory before, with that gain's `standard_error`.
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


def _runs(sequences: Iterable[Iterable[Any]]) -> collections.Counter[tuple[Any, int]]:
    each = (itertools.groupby(sequence) for sequence in sequences)
    return collections.Counter((x, sum(1 for _ in run)) for runs in each for x, run in runs)


def _tallies(found: Parsed) -> tuple[collections.Counter, collections.Counter]:
    """Counts (module, steps) among the segments, and (symbol or motif, times) among the runs."""
    names, edges = (
        np.array(found.names, object)[found.pieces.modules],
        np.flatnonzero(found.pieces.first == 0)[1:],
    )
    steps = map(np.repeat, np.split(names, edges), np.split(found.pieces.lengths, edges))
    long = {name for name, motif in zip(found.names, found.motifs, strict=True) if len(motif) > 1}
    copies = {run: count for run, count in _runs(np.split(names, edges)).items() if run[0] in long}
    return _runs(steps), _runs(found.texts) + collections.Counter(copies)


def _shares(
    unit: str, observed: collections.Counter, generated: collections.Counter
) -> pd.DataFrame:
    rows = [(*run, observed[run], generated[run]) for run in sorted(observed | generated)]
    table = pd.DataFrame(rows, columns=["name", unit, "observed", "generated"])
    counts = table[both := ["observed", "generated"]].astype(float)
    table[both] = (counts / counts.groupby(table.name).transform("sum")).fillna(0)
    return table


def _generated(model: FittedModel, found: Parsed, seed: int, *data: Any) -> Parsed:
    """Parses samples with the lengths and the inputs of some of the episodes in `data`."""
    episodes = matched(model, *data)[1]
    lengths = episodes.lengths.clip(max=_LONGEST_GENERATED)
    lengths = lengths[: np.searchsorted(lengths.cumsum(), _MOST_GENERATED) + 1]
    drives = [episodes.inputs[a : a + n] for a, n in zip(episodes.starts, lengths, strict=False)]
    drawn = sample(
        model, seed=seed, **{"inputs": drives} if drives[0].size else {"lengths": lengths}
    )
    texts = texts_of(model, [x.ys for x in drawn])
    return found._replace(
        pieces=pieces_of([x.path for x in drawn], texts, found.motifs), texts=texts
    )


def _memory(found: Parsed) -> pd.DataFrame:
    memories = Memories(found.pieces, _LONGEST_MEMORY)
    nats, blocks = memories.log_probabilities(0 * memories.blocks), memories.blocks
    gains = np.diff(nats, axis=0, prepend=nats[:1])
    errors = [np.linalg.norm(np.bincount(blocks, x - x.mean())) / len(x) for x in gains]
    columns = {
        "log_likelihood": nats.mean(axis=1),
        "gain": gains.mean(axis=1),
        "standard_error": errors,
    }
    return pd.DataFrame({"memory": range(len(nats)), **columns})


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
    found = parsed(model, ys, results, inputs=inputs, lengths=lengths, groups=groups, seed=seed)
    pieces, names, texts, _ = found
    parse = pd.DataFrame(dict(zip(("episode", "first", "steps", "module"), pieces, strict=True)))
    parse["name"] = np.array(names, object)[pieces.modules]
    motifs = parse.groupby(["module", "name"], as_index=False).agg(pieces=("steps", "size"))
    if texts:
        parse["string"] = [joined(texts[i][a : a + n]) for i, a, n in zip(*pieces[:3], strict=True)]
        usual = ((k, strings(pieces, texts, k).most_common(_STRINGS)) for k in motifs.module)
        rows = [(k, joined(text), count) for k, some in usual for text, count in some]
        motifs = motifs.merge(pd.DataFrame(rows, columns=["module", "string", "count"]))
    generated, memory = _generated(model, found, seed, ys, inputs, lengths), _memory(found)
    durations, repeats = map(_shares, ("steps", "times"), _tallies(found), _tallies(generated))
    helps = memory.gain > np.maximum(2 * memory.standard_error, _LEAST_GAIN)
    reach = int((memory.memory * helps).max())
    return Grammar(motifs, parse, surprising(pieces, names), durations, repeats, memory, reach)
