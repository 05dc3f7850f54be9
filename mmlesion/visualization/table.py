"""A text table that renders to the console, HTML, Markdown and LaTeX."""

import re
from collections.abc import Set
from dataclasses import dataclass, field

from mmlesion.visualization.latex import make_latex_table


@dataclass(frozen=True)
class Table:
    """A table of text cells. The first cell of each of the ``rows`` is its label.

    Attributes:
        title: The title, which is the caption in a file.
        has_header: Whether the first row names the columns.
        best: The (row, column) of each cell to set in bold.
    """

    title: str
    rows: list[list[str]]
    has_header: bool = True
    best: Set[tuple[int, int]] = field(default_factory=set)

    def text(self) -> str:
        """Return the table as aligned plain text."""
        rows = [[make_printable(cell) for cell in row] for row in self.rows]
        label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(label_width), *map(str.rjust, cells, widths)])
            for name, *cells in rows
        ]
        return "\n".join([make_printable(self.title), *(f"  {line}".rstrip() for line in lines)])

    def to_markdown(self) -> str:
        """Return the table as Markdown."""
        header, *body = ([_escape_markdown(cell) for cell in row] for row in self.rows)
        label_width, *widths = (
            max(3, *map(len, column)) for column in zip(header, *body, strict=True)
        )
        separator = ["-" * label_width, *("-" * (width - 1) + ":" for width in widths)]
        table = "".join(
            f"| {' | '.join([name.ljust(label_width), *map(str.rjust, cells, widths)])} |\n"
            for name, *cells in [header, separator, *body]
        )
        return f"{_escape_markdown(self.title)}\n\n{table}" if self.title else table

    def to_latex(self) -> str:
        """Return the table as a LaTeX float."""
        rows = [[make_printable(cell) for cell in row] for row in self.rows]
        return make_latex_table(make_printable(self.title), rows, self.best)


def make_printable(text: str) -> str:
    """Replace line breaks, terminal escapes and other unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_markdown(text: str) -> str:
    return re.sub(
        r"[\\`*|<\[\]&~$]|>(?!=)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", make_printable(text)
    )
