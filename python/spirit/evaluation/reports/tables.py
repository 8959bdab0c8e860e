"""Tables as plain text, Markdown, CSV and LaTeX. Names stay text in each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from spirit.evaluation.predictions.spreadsheets import BOM, csv_text


@dataclass(frozen=True)
class Score:
    """A fraction, shown in percent, with its standard deviation if it is a mean."""

    value: float | None
    spread: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "n/a"
        if self.spread is None:
            return f"{100 * self.value:.1f}"
        return f"{100 * self.value:.1f} ± {100 * self.spread:.1f}"


Cell = str | int | Score
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
} | {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}


def one_line(cell: Cell) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(cell))


@dataclass(frozen=True)
class Table:
    """The first column names each row, and the others are aligned to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def text(self) -> str:
        rows = [[one_line(cell) for cell in row] for row in (self.header, *self.rows)]
        # A Chinese or Japanese character takes two of a terminal's cells.
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for row in rows:
            pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            others = (pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True))
            lines.append("  ".join([row[0] + pads[0], *others]))
        return "\n".join([self.title, *lines] if self.title else lines)

    def markdown(self) -> str:
        def line(row: Sequence[Cell]) -> str:
            cells = (re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", one_line(cell)) for cell in row)
            return f"| {' | '.join(cells)} |\n"

        rule = "| --- |" + " ---: |" * (len(self.header) - 1) + "\n"
        return line(self.header) + rule + "".join(map(line, self.rows))

    def latex(self) -> str:
        def line(row: Sequence[Cell]) -> str:
            cells = (one_line(cell).translate(str.maketrans(_LATEX)) for cell in row)
            return " & ".join(cells) + " \\\\\n"

        return (
            f"\\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\n\\hline\n{line(self.header)}"
            f"\\hline\n{''.join(map(line, self.rows))}\\hline\n\\end{{tabular}}\n"
        )

    def csv(self) -> str:
        """Scores are numbers in percent, and each standard deviation has a column of its own."""
        columns: list[list[object]] = []
        for title, *cells in zip(self.header, *self.rows, strict=True):
            columns.append(
                [title, *(_percent(c.value) if isinstance(c, Score) else c for c in cells)]
            )
            spreads = [cell.spread if isinstance(cell, Score) else None for cell in cells]
            if any(spread is not None for spread in spreads):
                columns.append([f"{title} sd", *map(_percent, spreads)])
        return BOM + csv_text(zip(*columns, strict=True))


def _percent(value: float | None) -> float | None:
    return None if value is None else round(100 * value, 4)
