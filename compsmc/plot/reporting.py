"""One self-contained HTML page about a model and some recordings, with its tables as CSV."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from tqdm.auto import tqdm

from compsmc.data.annotations import numbered
from compsmc.data.arguments import positive
from compsmc.data.frames import as_recordings
from compsmc.data.recordings import Layout, Recordings
from compsmc.data.segments import find_observed
from compsmc.data.writing import csv_text, frame_rows
from compsmc.modular.analysis.grammar import Grammar, grammar
from compsmc.modular.fitted import FittedModel, match_episodes
from compsmc.modular.posterior.inference import infer
from compsmc.modular.posterior.novelty import NOVEL
from compsmc.plot import order, poses, segments
from compsmc.plot.page import Markup, download, image, page, table, tag
from compsmc.plot.tallies import Tallies
from compsmc.training.files import atomically, check_writable

TABLES: tuple[str, ...] = (
    "modules",
    "segments",
    "examples",
    "transitions",
    "confusion",
    "episodes",
    "model",
)
_ORDER = ("motifs", "parse", "contexts", "durations", "repeats", "memory")
TABLES += _ORDER
_MOST_DRAWN = 20
_MOST_PARSED = 40
_MOST_LISTED = 1000
_MOST_COLUMNS = 32
_MOST_IN_EXAMPLES = 12
_MOST_LABELS = 60
_CLOSE_UP = 1000
_LONGEST_EXAMPLE = 300
_FIGURE_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "compsmc",
    "text.parse_math": False,
    "text.usetex": False,
}


def _short(name: str, most: int = 30) -> str:
    return "".join(filter(str.isprintable, name))[:most]


def _say_length(frames: int, rate: float | None) -> str:
    """The page has one unit of time: seconds if the rate is known, and else frames."""
    return f"{frames / rate:,.1f} seconds" if rate else f"{frames:,} frames"


def _title(found: Tallies, module: int) -> Markup:
    colour = to_hex(tuple(segments.colours(module + 1)[module]))
    swatch = tag("span", attributes=f' class="swatch" style="background: {colour}"')
    return tag("span", swatch, f"{module} {found.module_names[module]}".strip())


def _section(name: str, files: dict[str, str], *tables: str) -> Iterator[Markup]:
    yield tag("h2", name, attributes=f' id="{name.lower()}"')
    yield tag("p", *(download(f"{x}.csv", files[x]) for x in tables))


def _card(found: Tallies, module: int, body: poses.Body | None) -> Iterator[Markup]:
    data, own = found.data, np.flatnonzero(found.modules == module)
    columns, symbols = data.layout.columns, dict(data.layout.symbols)
    shown = [i for i, name in enumerate(columns) if name not in symbols][:_MOST_IN_EXAMPLES]
    chosen = {found.place(x): found.values(x)[:_LONGEST_EXAMPLE] for x in found.examples(module)}
    lines = {x: ((y - found.mean) / found.spread)[:, shown] for x, y in chosen.items() if shown}
    names, colour = [_short(columns[i], 20) for i in shown], segments.colours(module + 1)[module]
    longest = int(np.ceil(np.quantile(found.lengths, 0.99)))
    figure = segments.module_card(found.lengths[own], longest, lines, names, data.rate, colour)
    yield tag("h3", _title(found, module))
    yield image(figure, f"Durations and examples of module {module}")
    if symbols:

        def spell(y: np.ndarray, name: str) -> str:
            codes = y[:60, columns.index(name)]
            return " ".join("·" if np.isnan(x) else symbols[name][int(x)] for x in codes)

        rows = ([place, *(spell(y, name) for name in symbols)] for place, y in chosen.items())
        yield table(["example", *symbols], rows)
    if body:
        motion = poses.typical_motion(body, list(map(found.values, own.tolist())))
        yield image(poses.stick_figures(body, motion, colour), f"The motion of module {module}")


def _modules(found: Tallies, files: dict[str, str], body: poses.Body | None) -> Iterator[Markup]:
    rate, rows = found.data.rate, []
    for module, switches in enumerate(found.switches):
        own, title = np.flatnonzero(found.modules == module), _title(found, module)
        if not len(own):
            rows.append([title, "never used", 0, "", "", ""])
            continue
        spans = np.quantile(found.lengths[own], [0.5, 0.25, 0.75]) / (rate or 1)
        usual, low, high = (f"{x:,.0f}" if x >= 100 or not rate else f"{x:.3g}" for x in spans)
        after = [k for k in np.argsort(-switches, kind="stable")[:4] if switches[k]]
        exits = ", ".join(f"{k} ({switches[k]:,}\N{MULTIPLICATION SIGN})" for k in after)
        counts = f"{found.usage[module]:.1%}", f"{len(own):,}", f"{usual} ({low} to {high})"
        rows.append([title, *counts, len(set(found.owners[own])), exits])
    yield from _section("Modules", files, "modules", "segments", "examples")
    duration = f"median {'seconds' if rate else 'frames'} (quartiles)"
    yield table(["module", "usage", "segments", duration, "episodes", "followed by"], rows)
    yield tag(
        "p",
        "Examples are well-observed, clearly labelled segments of about the median duration, from "
        f"different episodes where there are some. They show the first {_MOST_IN_EXAMPLES} "
        "columns, scaled over these recordings. A histogram's last bar holds longer segments too.",
        " A stick figure is the median pose of a module's segments, in x and y, once they are "
        "aligned. Its sticks join the points that stay closest together." * bool(body),
    )
    for module in np.flatnonzero(found.usage).tolist():
        yield tag("div", *_card(found, module, body))


def _grammar(found: Tallies, rules: Grammar, files: dict[str, str]) -> Iterator[Markup]:
    yield from _section("Grammar", files, "transitions", *_ORDER)
    yield tag(
        "p",
        "A disc grows with a module's usage, and an arrow with the number of switches in these "
        f"recordings. Each module has arrows for its {segments.ARROWS} commonest exits.",
    )
    figure = segments.grammar(found.switches, found.usage)
    yield image(figure, "The modules and their switches, as a graph")
    if "string" in rules.motifs:
        yield tag("h3", "Motifs, and the first episodes parsed into them")
        usual = rules.motifs.string + rules.motifs["count"].map(" ({:,})".format)
        yield table(
            ["module", "commonest strings"],
            usual.groupby(rules.motifs.module).agg(", ".join).items(),
        )
        parses = rules.parse.groupby("episode").string.agg(lambda x: " | ".join(x[:_MOST_PARSED]))
        yield table(["episode", "parse"], zip(found.data.names[:_MOST_DRAWN], parses, strict=False))
    yield tag("h3", "Where a Markov chain is wrong")
    rows = (
        [
            x.context,
            x.next,
            f"{x.count:,} of {x.out_of:,}",
            f"{x.probability:.2f} ({x.low:.2f} to {x.high:.2f})",
            f"{x.markov:.2f}",
        ]
        for x in rules.contexts[:_MOST_DRAWN].itertuples()
    )
    header = ["after", "comes", "times", "probability (95% interval)", "under a Markov chain"]
    yield table(header, rows) if len(rules.contexts) else tag("p", "Nowhere that these data show.")
    yield tag("h3", f"How far back it matters: {rules.reach}")
    yield tag("p", "A piece is a segment, or one copy of a motif that a segment repeats.")
    yield image(order.memory(rules), "Held-out likelihood against the length of memory")
    for name, shares in (("Durations", rules.durations), ("Repeats", rules.repeats)):
        if len(shares):
            yield tag("h3", f"{name}, observed and generated by the model")
            yield image(order.shares(shares, found.data.rate), f"{name}, observed and generated")


def _labels(counts: np.ndarray, names: list[str], files: dict[str, str]) -> Iterator[Markup]:
    yield from _section("Labels", files, "confusion")
    yield tag(
        "p",
        "Each cell counts the labelled frames that a module took, and is shaded by its share of "
        "the row. Modules are in the order of the labels that they match best.",
        f" The first {_MOST_LABELS} labels are drawn." * (len(names) > _MOST_LABELS),
    )
    figure = segments.confusion(counts[:_MOST_LABELS], list(map(_short, names[:_MOST_LABELS])))
    yield image(figure, "Frames by label and module")


def _episodes(found: Tallies, files: dict[str, str]) -> Iterator[Markup]:
    data, columns = found.data, found.data.layout.columns
    yield from _section("Episodes", files, "episodes")
    header = ["episode", "frames", "seconds", "missing cells", "segments"]
    rows = [[*header, "log-likelihood a frame", "novelty"]]
    for name, frames, seconds, missing, count, nats, novelty in found.episodes()[:_MOST_LISTED]:
        odd = f"{novelty:.2f}" + ", unlike the training data" * (novelty > NOVEL)
        sizes = f"{frames:,}", f"{seconds:,.1f}", f"{missing:.1%}", f"{count:,}"
        rows.append([name, *sizes, f"{nats:.2f}", "unknown" if np.isnan(novelty) else odd])
    rows = [[row[0], row[2 if data.rate else 1], *row[3:]] for row in rows]
    yield table(rows[0], rows[1:])
    for count, most, what in (
        (len(data.ys), _MOST_LISTED, "episodes are listed"),
        (len(data.ys), _MOST_DRAWN, "episodes are drawn"),
        (len(columns), _MOST_COLUMNS, "columns are drawn"),
    ):
        if count > most:
            yield tag("p", f"The first {most:,} of {count:,} {what}.")
    names, drawn = list(map(_short, columns[:_MOST_COLUMNS])), found.results[:_MOST_DRAWN]
    for name, times, y, result in zip(data.names, data.times, data.ys, drawn, strict=False):
        views, rate = {name: slice(None)}, data.rate
        times, unit = (np.arange(len(y)) / rate, "seconds") if rate else (times, "t")
        if len(y) > 2 * _CLOSE_UP:
            middle = slice((len(y) - _CLOSE_UP) // 2, (len(y) + _CLOSE_UP) // 2)
            views[f"{name}: the middle {_say_length(_CLOSE_UP, rate)}"] = middle
        for title, part in views.items():
            shown = times[part], y[part], result.path[part]
            yield tag("h3", title)
            figure = segments.traces(*shown, names, len(found.usage), unit)
            yield image(figure, f"Segments over the traces of {title}")


def _write(path: Path, text: str) -> None:
    with atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def report(
    model: FittedModel,
    ys: Any,
    path: str | os.PathLike[str],
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    labels: Any = None,
    rate: float | None = None,
    tables: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Infers the modules of some episodes, and writes a page about them to `path`.

    Args:
        model, ys, inputs, lengths, groups, seed, progress: as for `infer`.
        labels: as for `score`, for a confusion matrix. `Recordings` bring their own.
        rate: frames a second, for durations in seconds. `Recordings` may bring their own.
        tables: a folder in which to write the CSV files that the page offers.
    """
    rate = None if rate is None else positive("rate", rate)
    for output in (Path(path), *(Path(tables, f"{x}.csv") for x in TABLES if tables)):
        check_writable(output)
    if lengths is None and (framed := as_recordings(ys, inputs, layout=model.layout)):
        ys, inputs = framed, None
    episodes = match_episodes(model, ys, inputs, lengths)[1]
    values, layout = np.split(episodes.ys, episodes.starts[1:]), model.layout
    names, times = [str(i) for i in range(len(values))], [np.arange(len(y)) for y in values]
    if isinstance(ys, Recordings):
        names, times, layout, rate = ys.names, ys.times, layout or ys.layout, rate or ys.rate
        labels = ys.labels if labels is None else labels
    layout = layout or Layout(columns=tuple(map(str, range(episodes.ys.shape[1]))))
    data = Recordings(names, times, values, None, None, layout, rate=rate or layout.rate)
    truth = None if labels is None else numbered("labels", labels, episodes.lengths)
    if not (observed := find_observed(episodes.ys)).any():
        raise ValueError("`ys` is empty of observations: every value is NaN.")
    if truth and truth[0][observed].max() < 0:
        raise ValueError("No frame has a label, so there is no confusion matrix to draw.")
    results = infer(
        model, ys, inputs=inputs, lengths=lengths, groups=groups, seed=seed, progress=progress
    )
    number = model.config.num_modules
    found = Tallies(data, results, [*model.module_names, *[""] * number][:number])

    settings = model.choices | {x: ", ".join(getattr(layout, x)) for x in ("columns", "inputs")}
    rows = found.tables() | {
        "model": [("setting", "value"), *((k, str(v)) for k, v in settings.items())]
    }
    rules = grammar(model, ys, inputs=inputs, lengths=lengths, results=results, seed=seed)
    for name in _ORDER:
        frame = getattr(rules, name).drop(columns="modules", errors="ignore")
        if "episode" in frame:
            frame["episode"] = np.array(names, object)[frame.episode]
        rows[name] = frame_rows(frame)
    if truth:
        counts, classes = found.confusion(*truth)
        by_label = ([name, *row] for name, row in zip(classes, counts.tolist(), strict=True))
        rows["confusion"] = [["label", *(f"module {k}" for k in range(number))], *by_label]
    files = {name: csv_text(rows[name]) for name in TABLES if name in rows}
    unseen = len(episodes.ys) - int(found.lengths.sum())
    summary = (
        f"Episodes: {len(values):,}, of {_say_length(len(episodes.ys), data.rate)} in all"
        + (f", at {data.rate:g} Hz" if data.rate else "")
        + f". Unobserved, and in no usage or duration: {_say_length(unseen, data.rate)}"
        * bool(unseen)
        + f". Segments: {len(found.modules):,}. The modules are the model's, found with tempering "
        f"{model.tempering:g}. Likelihoods are not tempered."
    )
    with matplotlib.rc_context(_FIGURE_STYLE):
        sections = (
            _modules(found, files, poses.body_of(layout, episodes.ys)),
            _grammar(found, rules, files),
            _labels(counts, classes, files) if truth else (),
            _episodes(found, files),
            (*_section("Model", files, "model"), table(("setting", "value"), settings.items())),
        )
        parts = (part for section in sections for part in section)
        body = [tag("p", summary), *tqdm(parts, desc="report", unit=" parts", disable=not progress)]
    _write(Path(path), page(body, bool(truth)))
    for name, text in files.items() if tables else ():
        _write(Path(tables or "", f"{name}.csv"), text)
