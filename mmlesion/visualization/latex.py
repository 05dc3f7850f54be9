"""A table as one LaTeX float that fits the text width of a single-column page."""

import re
import unicodedata
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import zip_longest

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_MATH = {"±": "pm", "≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "†": "dagger", "µ": "mu"}
_MATH |= {"\N{MULTIPLICATION SIGN}": "times", "→": "to", "∞": "infty", "·": "cdot"}
_LATEX |= {character: f"$\\{name}$" for character, name in _MATH.items()}
_LATEX |= {"\N{MINUS SIGN}": "$-$", "\N{EN DASH}": "--", "°": r"$^\circ$", "²": "$^2$", "³": "$^3$"}
# LaTeX has commands for these, and typesets these letters without a package.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_LATIN = re.compile(r"[ -~ßæÆøØłŁ]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")

# In points: Springer's LNCS, the narrowest common format.
_TEXT_WIDTH = 347
_TEXT_HEIGHT = 549
_CAPTION_LINE_LENGTH = 70  # in characters
_CAPTION_LINE_HEIGHT = 12
_COLUMN_SPACING = 6
_MAX_NAME_WIDTH = 110
# For each font size: the width of a digit, and the height of a line.
_FONTS = {"small": (4.7, 11), "scriptsize": (4.0, 8), "tiny": (3.45, 6)}
_NAME_BREAK = re.compile(r"(?<=[_/ -])|(?<=[^_/ -]{12})(?=[^_/ -]{4})")


@dataclass(frozen=True)
class _Cell:
    text: str
    interval: str = ""
    is_bold: bool = False
    suffix: str = ""  # follows the text on its line, and is never bold

    @property
    def interval_lines(self) -> list[str]:
        """The lines of the interval. A signed one takes two, to keep its column narrow."""
        return re.split(" (?=to )", self.interval) if self.interval else []


_Grid = Sequence[Sequence[_Cell]]


def make_latex_table(title: str, rows: Sequence[Sequence[str]], bold: Set[tuple[int, int]]) -> str:
    """Return a float for the booktabs package, transposed or in a smaller font where needed.

    A row with an empty first cell holds the intervals of the row above it.
    """
    grid: list[list[_Cell]] = []
    for index, row in enumerate(rows):
        if grid and not row[0]:
            grid[-1] = [
                replace(cell, interval=text) for cell, text in zip(grid[-1], row, strict=True)
            ]
        else:
            grid.append(
                [_Cell(text, "", (index, column) in bold) for column, text in enumerate(row)]
            )
    max_height = _TEXT_HEIGHT - _CAPTION_LINE_HEIGHT * min(
        20, 3 + len(title) // _CAPTION_LINE_LENGTH
    )
    layouts = [
        (font, *_build_tabular(candidate, font, max_height))
        for font in _FONTS
        for candidate in _list_grids(grid)
    ]
    font, tabular, overflow = min(layouts, key=lambda layout: max(layout[2], 1))
    if overflow > 1:
        tabular = f"\\scalebox{{{1 / overflow:.2f}}}{{% needs graphicx\n{tabular}}}"
    settings = rf"\smallskip\centering\{font}\setlength{{\tabcolsep}}{{{_COLUMN_SPACING // 2}pt}}"
    lines = [r"\begin{table}", rf"\caption{{{_escape_latex(title)}}}", settings, tabular]
    return "\n".join([*lines, r"\end{table}", ""])


def _list_grids(grid: _Grid) -> Iterator[_Grid]:
    yield grid
    yield [list(map(_split_range, row)) if index else row for index, row in enumerate(grid)]
    transposed = list(zip(*grid, strict=True))
    yield [
        [
            replace(cell, interval="", suffix=f" ({cell.interval})") if cell.interval else cell
            for cell in row
        ]
        for row in transposed
    ]
    yield transposed


def _split_range(cell: _Cell) -> _Cell:
    """Move the range of a cell such as "15.6 (12.4 to 19.4)" below its value."""
    match = re.fullmatch(r"([\d.,]+) \(([\d.,]+) to ([\d.,]+)\)", cell.text)
    return (
        replace(cell, text=match[1], interval=f"{match[2]}\N{EN DASH}{match[3]}") if match else cell
    )


def _build_tabular(grid: _Grid, font: str, max_height: float) -> tuple[str, float]:
    """Return the tabular, and the ratio of its estimated size to the page's.

    The cells of the first row and the first column are names, and wrap.
    """
    digit_width, line_height = _FONTS[font]
    name_columns = [[row[0] for row in grid], *([cell] for cell in grid[0][1:])]
    widths = [
        digit_width
        * max(
            _estimate_width(segment) for cell in names for segment in _NAME_BREAK.split(cell.text)
        )
        for names in name_columns
    ]
    for column in range(1, len(widths)):
        cells = [row[column] for row in grid[1:]]
        values = [
            _estimate_width(cell.text, cell.is_bold) + _estimate_width(cell.suffix)
            for cell in cells
        ]
        values += [_estimate_width(line) for cell in cells for line in cell.interval_lines]
        widths[column] = max(widths[column], digit_width * max(values, default=0))
    total_width = sum(widths) + _COLUMN_SPACING * (len(widths) - 1)
    # Distribute the unused width among the names to reduce wrapping.
    extra_widths = [
        max(
            0,
            min(_MAX_NAME_WIDTH, digit_width * max(_estimate_width(cell.text) for cell in names))
            - width,
        )
        for names, width in zip(name_columns, widths, strict=True)
    ]
    fraction = min(1, max(0, _TEXT_WIDTH - total_width) / max(sum(extra_widths), 1))
    widths = [
        width + fraction * extra_width
        for width, extra_width in zip(widths, extra_widths, strict=True)
    ]

    def format_name(cell: _Cell, column: int, position: str) -> str:
        if digit_width * _estimate_width(cell.text) <= widths[column] + 0.01:
            return _escape_latex(cell.text)
        text = r"\allowbreak{}".join(map(_escape_latex, _NAME_BREAK.split(cell.text)))
        alignment = "raggedleft" if column else "raggedright"
        return rf"\parbox[{position}]{{{widths[column]:.0f}pt}}{{\{alignment} {text}\strut}}"

    header = [format_name(cell, column, "b") for column, cell in enumerate(grid[0])]
    body = []
    for name, *cells in grid[1:]:
        texts = (
            _format_value(cell.text, cell.is_bold) + _format_value(cell.suffix) for cell in cells
        )
        body.append([format_name(name, 0, "t"), *texts])
        for line_texts in zip_longest(*(cell.interval_lines for cell in cells), fillvalue=""):
            body.append(["", *map(_format_value, line_texts)])
    first_line, *lines = (" & ".join(cells) + r" \\" for cells in [header, *body])
    start = rf"\begin{{tabular}}{{@{{}}l{'r' * (len(widths) - 1)}@{{}}}}"
    rules = [r"\toprule", first_line, r"\midrule", *lines, r"\bottomrule"]
    wrap_counts = [
        [digit_width * _estimate_width(cell.text) // (width + 1) for cell in names]
        for names, width in zip(name_columns, widths, strict=True)
    ]
    line_count = len(lines) + 4 + sum(wrap_counts[0]) + max(count for count, *_ in wrap_counts)
    overflow = max(total_width / _TEXT_WIDTH, line_count * line_height / max_height)
    return "\n".join([start, *rules, r"\end{tabular}"]), overflow


def _estimate_width(text: str, is_bold: bool = False) -> float:
    """Return an upper estimate of the width of ``text``, in widths of a digit."""

    def estimate_character_width(character: str) -> float:
        if character in " .,:;()'ijlt":
            return 0.8
        if character in "0123456789_/-\N{EN DASH}":
            return 1
        if _escape_latex(character).startswith("(U+"):
            return 10
        return 1.12 if character.islower() and character not in "mw" else 1.7

    return sum(map(estimate_character_width, text)) * (1.16 if is_bold else 1)


def _format_value(text: str, is_bold: bool = False) -> str:
    text = _escape_latex(re.sub(r"(?<![\w.])-(?=\d)", "\N{MINUS SIGN}", text))
    return rf"\textbf{{{text}}}" if is_bold else text


def _escape_latex(text: str) -> str:
    """Escape ``text`` for LaTeX; an unsupported character becomes its code point."""

    def escape_character(character: str) -> str:
        if character in _LATEX:
            return _LATEX[character]
        if character in _GREEK:
            name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
            return f"$\\{name.capitalize() if character.isupper() else name.lower()}$"
        is_latin = ord(character) < 0x180 and _LATIN.fullmatch(
            unicodedata.normalize("NFD", character)
        )
        return character if is_latin else f"(U+{ord(character):04X})"

    return "".join(map(escape_character, unicodedata.normalize("NFC", text)))
