"""Numbers and tables for people, as text and as HTML. All that goes into HTML is escaped here."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence

Columns = Mapping[str, Sequence[str]]


def rounded(value: float, spread: float = 0.0) -> str:
    """A number to about the second figure of its `spread`, or without one to four figures."""
    if not math.isfinite(value) or value == 0:
        return f"{value + 0.0:g}"
    size = math.floor(math.log10(abs(value)))
    figures = size - math.floor(math.log10(spread)) + 2 if 0 < spread < math.inf else 4
    figures = min(max(figures, 2), 15)
    if -4 <= size < max(figures, 7):
        decimals = figures - size - 1
        value = round(value, decimals) if spread and size > 2 else value
        text = f"{value:.{max(decimals, 0)}f}"
        return text if spread or "." not in text else text.rstrip("0").rstrip(".")
    return f"{value:.{figures - 1}e}" if spread else f"{value:.{figures}g}"


def with_interval(low: float, median: float, high: float) -> tuple[str, str]:
    """A median, and its interval if that has any width.

    The shorter arm sets the figures; an end far beyond that is known to fewer.
    """
    spread = min(median - low, high - median) or high - low
    if not spread:
        return rounded(median), ""
    ends = (rounded(end, max(spread, abs(end - median) / 10)) for end in (low, high))
    return rounded(median, spread), " to ".join(ends)


def counted(number: float, noun: str) -> str:
    """A number of things."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def text_table(columns: Columns) -> str:
    """Columns of text, aligned on the right."""
    cells = [[name, *column] for name, column in columns.items()]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


def as_html(headline: str, columns: Columns | None = None, notes: Iterable[str] = ()) -> str:
    """A headline, a table and paragraphs, for a notebook."""

    def tagged(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    parts = [f"<p>{tagged('strong', [headline])}</p>"] if headline else []
    if columns:
        rows = "".join(f"<tr>{tagged('td', r)}</tr>" for r in zip(*columns.values(), strict=True))
        head = f"<thead><tr>{tagged('th', columns)}</tr></thead>"
        parts.append(f"<table>{head}<tbody>{rows}</tbody></table>")
    parts.append(tagged("p", filter(None, notes)))
    # These classes keep MathJax from reading a label with two $ as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
