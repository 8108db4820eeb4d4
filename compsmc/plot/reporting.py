"""One self-contained HTML page about a model and some recordings. It holds no script."""

import base64
import html
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from compsmc.data.readers.pose import points_among
from compsmc.data.recordings import Recordings
from compsmc.modular.fitted import FittedModel, matched, scalings
from compsmc.modular.posterior.inference import Inference, infer
from compsmc.modular.posterior.novelty import NOVEL
from compsmc.plot import segments
from compsmc.training.files import atomically

_MOST_DRAWN = 20
_MOST_LISTED = 1000
_MOST_COLUMNS = 32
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
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>compsmc report</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
 max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }}
h2 {{ border-bottom: 1px solid #ddd; margin-top: 1.8em }}
h3 {{ margin: 1em 0 0; font-size: 1em }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; display: block; overflow-x: auto }}
th, td {{ padding: .2em 1.2em .2em 0; text-align: left; border-bottom: 1px solid #eee }}
.cards {{ display: flex; flex-wrap: wrap; gap: 0 2em }}
.swatch {{ display: inline-block; width: .9em; height: .9em; margin-right: .4em }}
nav a {{ margin-right: 1em }}
</style></head><body>
<h1>Modules in your recordings</h1>
<nav><a href="#modules">Modules</a> <a href="#grammar">Grammar</a>
<a href="#episodes">Episodes</a> <a href="#model">Model</a></nav>
{}
</body></html>
"""


class _Markup(str):
    """Text that is HTML already. All other text is escaped."""


def _tag(name: str, *parts: object, attributes: str = "") -> _Markup:
    inner = "".join(x if isinstance(x, _Markup) else html.escape(str(x)) for x in parts)
    return _Markup(f"<{name}{attributes}>{inner}</{name}>")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> _Markup:
    top = _tag("tr", *(_tag("th", name) for name in header))
    return _tag("table", top, *(_tag("tr", *(_tag("td", x) for x in row)) for row in rows))


def _image(figure: Figure, description: str) -> _Markup:
    drawn = io.BytesIO()
    # The browser sets the text, so a glyph that matplotlib's font lacks does no harm.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(drawn, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
    return _Markup(f'<img src="{source}" alt="{html.escape(description)}">')


def _title(model: FittedModel, module: int) -> _Markup:
    colour = to_hex(tuple(segments.colours(module + 1)[module]))
    swatch = _tag("span", attributes=f' class="swatch" style="background: {colour}"')
    return _tag("span", swatch, module, *(f" {x}" for x in model.module_names[module : module + 1]))


def _modules(
    model: FittedModel, ys: list[np.ndarray], results: list[Inference], columns: Sequence[str]
) -> Iterator[_Markup]:
    number = model.config.num_modules
    runs = [result.segments for result in results]
    owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    first, after, modules = np.concatenate(runs).T
    lengths, switches = after - first, np.zeros((number, number), int)
    within = owners[1:] == owners[:-1]
    np.add.at(switches, (modules[:-1][within], modules[1:][within]), 1)
    usage = np.bincount(modules, lengths, number) / lengths.sum()
    seen = [
        np.add.reduceat(
            (~np.isnan(y)).mean(axis=1) * r.smoothed[np.arange(len(y)), r.path], x[:, 0]
        )
        for y, r, x in zip(ys, results, runs, strict=True)
    ]
    clarity = np.concatenate(seen) / lengths
    points = [(axes["x"], axes["y"]) for axes in points_among(columns).values()]
    longest = int(np.ceil(np.quantile(lengths, 0.99)))

    rows, cards = [], []
    for module in range(number):
        own, title = np.flatnonzero(modules == module), _title(model, module)
        if not len(own):
            rows.append([title, "never used", 0, "", "", ""])
            continue
        usual, spread = np.median(lengths[own]), np.quantile(lengths[own], [0.25, 0.75])
        next_ones = [
            k for k in np.argsort(-switches[module], kind="stable")[:4] if switches[module, k]
        ]
        rows.append(
            [
                *(title, f"{usage[module]:.1%}", f"{len(own):,}"),
                f"{usual:.0f} ({spread[0]:.0f} to {spread[1]:.0f})",
                len(set(owners[own])),
                ", ".join(
                    f"{k} ({switches[module, k]:,}\N{MULTIPLICATION SIGN})" for k in next_ones
                ),
            ]
        )
        best = own[np.argmax(clarity[own] - 0.2 * np.abs(np.log(lengths[own] / usual)))]
        example = ys[owners[best]][first[best] : after[best]][:_LONGEST_EXAMPLE]
        scaled = scalings(model)[0].apply(example)[:, :_MOST_COLUMNS]
        colour = segments.colours(number)[module]
        figure = segments.module_card(lengths[own], longest, example, scaled, points, colour)
        about = f"Durations and a typical segment of module {module}"
        cards.append(_tag("div", _tag("h3", title), _image(figure, about)))
    yield _tag("h2", "Modules", attributes=' id="modules"')
    header = "module", "usage", "segments", "median duration (quartiles)", "episodes", "followed by"
    yield _table(header, rows)
    yield _tag(
        "p",
        "A typical segment is a well-observed, clearly labelled one of about the median duration, "
        "with a line for each column. A histogram's last bar holds all longer segments too.",
    )
    yield _tag("div", *cards, attributes=' class="cards"')
    yield _tag("h2", "Grammar", attributes=' id="grammar"')
    yield _tag(
        "p",
        "A disc grows with a module's usage, and an arrow with the number of switches in these "
        "recordings. Arrows for less than 8% of a module's exits are left out.",
    )
    yield _image(segments.grammar(switches, usage), "The modules and their switches, as a graph")


def _episodes(
    model: FittedModel,
    data: Sequence[tuple[str, np.ndarray, np.ndarray, Inference]],
    columns: Sequence[str],
) -> Iterator[_Markup]:
    yield _tag("h2", "Episodes", attributes=' id="episodes"')
    header = "episode", "frames", "missing cells", "segments", "log-likelihood a frame", "novelty"
    rows = (
        [
            *(name, f"{len(y):,}", f"{np.isnan(y).mean():.1%}", f"{len(r.segments):,}"),
            f"{r.log_likelihood / max(np.sum(~np.isnan(y).all(axis=1)), 1):.2f}",
            "unknown"
            if np.isnan(r.novelty)
            else f"{r.novelty:.2f}" + ", unlike the training data" * (r.novelty > NOVEL),
        ]
        for name, _, y, r in data[:_MOST_LISTED]
    )
    yield _table(header, rows)
    for count, most, what in (
        (len(data), _MOST_LISTED, "episodes are listed"),
        (len(data), _MOST_DRAWN, "episodes are drawn"),
        (len(columns), _MOST_COLUMNS, "columns are drawn"),
    ):
        if count > most:
            yield _tag("p", f"The first {most:,} of {count:,} {what}.")
    names = ["".join(filter(str.isprintable, name))[:30] for name in columns[:_MOST_COLUMNS]]
    for name, times, y, result in data[:_MOST_DRAWN]:
        views = {name: slice(None)}
        if len(y) > 2 * _CLOSE_UP:
            middle = slice((len(y) - _CLOSE_UP) // 2, (len(y) + _CLOSE_UP) // 2)
            views[f"{name}: the middle {_CLOSE_UP:,} frames"] = middle
        for title, part in views.items():
            shown = times[part], y[part, :_MOST_COLUMNS], result.path[part]
            yield _tag("h3", title)
            figure = segments.traces(*shown, names, model.config.num_modules)
            yield _image(figure, f"Segments over the traces of {title}")


def report(
    model: FittedModel,
    ys: Any,
    path: str | os.PathLike[str],
    *,
    inputs: Any = None,
    lengths: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Infers the modules of some episodes, and writes a page about them to `path`.

    `ys`, `inputs`, `lengths`, `seed` and `progress` are as for `infer`.
    """
    results = infer(model, ys, inputs=inputs, lengths=lengths, seed=seed, progress=progress)
    episodes = matched(model, ys, inputs, lengths)
    values = np.split(episodes.ys, episodes.starts[1:])
    names, times = [str(i) for i in range(len(values))], [np.arange(len(y)) for y in values]
    layout = model.layout
    if isinstance(ys, Recordings):
        names, times, layout = ys.names, ys.times, layout or ys.layout
    columns = layout.columns if layout else [str(i) for i in range(model.config.output_size)]
    count = sum(len(result.segments) for result in results)
    summary = (
        f"Episodes: {len(values):,}. Frames: {len(episodes.ys):,}. Segments: {count:,}. All labels "
        f"are the model's, found with tempering {model.tempering:g}. Likelihoods are not tempered."
    )
    with matplotlib.rc_context(_FIGURE_STYLE):
        sections = (
            _modules(model, values, results, columns),
            _episodes(model, list(zip(names, times, values, results, strict=True)), columns),
        )
        parts = (part for section in sections for part in section)
        body = [
            _tag("p", summary),
            *tqdm(parts, desc="report", unit=" parts", disable=not progress),
        ]
    settings = {"columns": ", ".join(columns), "inputs": ", ".join(layout.inputs if layout else ())}
    body += [
        _tag("h2", "Model", attributes=' id="model"'),
        _table(("setting", "value"), (model.choices | settings).items()),
    ]
    with atomically(Path(path)) as temporary:
        temporary.write_text(_PAGE.format("\n".join(body)), encoding="utf-8")
