"""Formats a table for LaTeX, with users' names as plain text."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # these would extend the \\ before them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


def format_latex_table(table: "pd.DataFrame", statistics: dict[str, Any], digits: int) -> str:
    """Return a `tabular` for the package booktabs, with the `statistics` under the `table`."""
    header = ["", *map(_escape_text, table.columns)]
    rows = [
        [_escape_text(name), *(_format_number(f"{value:#.{digits}g}") for value in values)]
        for name, values in zip(table.index, table.to_numpy(), strict=True)
    ]
    footer = [
        [name, _format_number(f"{value:.{0 if name == 'n' else 2}f}")]
        for name, value in statistics.items()
    ]
    sections = (
        "".join(" & ".join(row) + " \\\\\n" for row in section)
        for section in ([header], rows, footer)
        if section
    )
    begin = f"\\begin{{tabular}}{{l{'r' * table.shape[1]}}}\n\\toprule\n"
    return begin + "\\midrule\n".join(sections) + "\\bottomrule\n\\end{tabular}\n"


def _escape_text(text: Any) -> str:
    return str(text).translate(_ESCAPES)


def _format_number(text: str) -> str:
    if math.isnan(float(text)):
        return "--"
    mantissa, _, exponent = text.partition("e")
    power = f" \\times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${mantissa.removesuffix('.').replace('inf', r'\infty')}{power}$"
