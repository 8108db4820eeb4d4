"""The parts of a self-contained HTML page, in which all text is escaped and no script runs."""

import base64
import html
import io
import warnings
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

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
a[download] {{ font-size: .85em; margin-right: 1em }}
.swatch {{ display: inline-block; width: .9em; height: .9em; margin-right: .4em }}
nav a {{ margin-right: 1em }}
</style></head><body>
<h1>Modules in your recordings</h1>
<nav><a href="#modules">Modules</a> <a href="#grammar">Grammar</a>{}
<a href="#episodes">Episodes</a> <a href="#model">Model</a></nav>
{}
</body></html>
"""


class Markup(str):
    """Text that is HTML already. All other text is escaped."""


def tag(name: str, *parts: object, attributes: str = "") -> Markup:
    """Returns an element. Only `attributes` and parts that are `Markup` go in unescaped."""
    inner = "".join(x if isinstance(x, Markup) else html.escape(str(x)) for x in parts)
    return Markup(f"<{name}{attributes}>{inner}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Returns a table with a row of headings."""
    top = tag("tr", *(tag("th", name) for name in header))
    return tag("table", top, *(tag("tr", *(tag("td", x) for x in row)) for row in rows))


def image(figure: Figure, description: str) -> Markup:
    """Returns the figure as an SVG image inside the page."""
    drawn = io.BytesIO()
    # The browser sets the text, so a glyph that matplotlib's font lacks does no harm.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(drawn, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
    return Markup(f'<img src="{source}" alt="{html.escape(description)}">')


def download(name: str, text: str) -> Markup:
    """Returns a link that saves `text` as the CSV file `name`."""
    target = "data:text/csv;charset=utf-8;base64," + base64.b64encode(text.encode()).decode()
    return tag("a", name, attributes=f' download="{html.escape(name)}" href="{target}"')


def page(body: Iterable[Markup], labelled: bool) -> str:
    """Returns the whole page, which has a section on labels if it is `labelled`."""
    return _PAGE.format(' <a href="#labels">Labels</a>' * labelled, "\n".join(body))
