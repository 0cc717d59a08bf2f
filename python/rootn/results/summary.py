"""One layout for every summary, as text and as HTML."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

LINE_WIDTH = 88


class Summary(str):
    """Text that notebooks show as HTML."""

    _html: str

    @classmethod
    def build(
        cls,
        title: str,
        equations: Sequence[str],
        statistics: Mapping[str, Any],
        labels: Sequence[Any],
        columns: Mapping[str, Iterable[Any]],
        notes: Sequence[str],
    ) -> Self:
        """Lay out a title, equations, a table with one row per label, statistics and notes."""
        cells = zip(labels, *columns.values(), strict=True)
        table = [["", *columns], *([_format_cell(value) for value in row] for row in cells)]
        formatted_statistics = [
            f"{name} {_format_cell(value, 9)}" for name, value in statistics.items()
        ]
        summary = cls(_format_text(title, equations, formatted_statistics, table, notes))
        summary._html = _format_html(title, equations, formatted_statistics, table, notes)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def _format_cell(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}" if value == value else "-"
    return str(value)


def _format_text(
    title: str,
    equations: Sequence[str],
    statistics: list[str],
    table: list[list[str]],
    notes: Sequence[str],
) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rows = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in table
    ]
    sections = [
        [title, *(f"  {line}" for line in equations)],
        rows if len(rows) > 1 else [],
        ["   ".join(statistics)] if statistics else [],
        [textwrap.fill(note, LINE_WIDTH) for note in notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _format_html(
    title: str,
    equations: Sequence[str],
    statistics: list[str],
    table: list[list[str]],
    notes: Sequence[str],
) -> str:
    def wrap_in_tag(tag: str, *texts: str) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    body = "".join(
        f"<tr>{wrap_in_tag('th', row[0])}{wrap_in_tag('td', *row[1:])}</tr>" for row in table[1:]
    )
    head = f"<thead><tr>{wrap_in_tag('th', *table[0])}</tr></thead>"
    parts = [
        wrap_in_tag("strong", title),
        wrap_in_tag("pre", "\n".join(equations)) if equations else "",
        f"<table>{head}<tbody>{body}</tbody></table>" if body else "",
        wrap_in_tag("p", " · ".join(statistics), *notes),
    ]
    return f"<div>{''.join(parts)}</div>"
