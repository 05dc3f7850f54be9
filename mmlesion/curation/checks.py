"""``mmlesion check``: a summary of a dataset, with its anomalies and errors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.curation.contents import describe_table
from mmlesion.curation.pixels import SIZE, SPACING, inspect_rows
from mmlesion.curation.problems import find_row_problems, make_problem_table
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.readers import Note
from mmlesion.io.readers.reading import DataSource, Labels, read_source
from mmlesion.io.table.csv_reader import read_csv_table
from mmlesion.io.table.row_errors import (
    BadRow,
    Problem,
    RowError,
    get_source,
    list_bad_rows,
)
from mmlesion.io.table.schema import (
    PATH,
    compute_image_indices,
    find_leaks,
    find_split_errors,
    get_unique_images,
    normalize_split_columns,
)
from mmlesion.io.table.splits import get_missing_reasons
from mmlesion.modalities import get_modality

CATEGORIES = ("found", "repaired", "excluded", "note", "missing", "error")
_SPLIT_COLUMNS = ("split", "fold")
_MAX_QUOTED_PATHS = 100
SummaryLine = tuple[str, str]


@dataclass
class Report:
    """The result of :func:`check`.

    Attributes:
        table: The rows that could be read, with each image's size where it is known.
        readable: Mask of the rows whose image can be read.
        lines: The summary, as ``(category, text)`` with a category from ``CATEGORIES``.
        problems: One row per problem and annotation row, with the columns ``kind`` (category),
            ``file``, ``row``, ``image``, optionally ``slice``, and ``reason``.
        files: The path of each image in ``problems``.
        read_error: The error that other commands raise for the table, if it has unreadable rows.
    """

    table: pd.DataFrame
    readable: np.ndarray
    lines: list[SummaryLine] = field(default_factory=list)
    problems: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: dict[str, Path] = field(default_factory=dict)
    read_error: InputError | None = None

    @property
    def errors(self) -> list[str]:
        """The text of the summary lines whose category is ``error``."""
        return [text for category, text in self.lines if category == "error"]


def check(data: StrPath, *, skip_missing: bool = False, labels: Labels = None) -> Report:
    """Validate the dataset ``data``, and open each of its images that is on disk.

    An error is a problem that would stop training or invalidate a result.

    Args:
        data: A file or directory that a registered reader supports.
        skip_missing: Do not treat missing images as an error, unless all are missing.
        labels: The names or numbers of the labels that are lesions. Defaults to all.
    """
    source, read_errors = _read_valid_rows(data, labels)
    table = source.table
    errors = [*read_errors, *_find_split_errors(table, has_read_errors=bool(read_errors))]
    problems = [_convert_row_error(error, table) for error in errors]
    problems += _merge_notes(source.annotations.notes, read_errors)

    modality = get_modality(table)
    table = table.assign(modality=modality.name)  # so that any subset of the rows has it too
    missing_reasons = get_missing_reasons(table)
    image_info = inspect_rows(table, missing_reasons.isna().to_numpy())
    table = table.assign(**{name: image_info[name].to_numpy() for name in [*SIZE, *SPACING]})
    is_readable = image_info["is_usable"].to_numpy(bool)
    problems += _find_missing_images(table, missing_reasons)
    problems += find_row_problems(table, image_info, source.annotations.oddities_excluded)
    problems += _check_missing_count(
        table, missing_reasons, skip_missing, source.annotations.advice
    )
    problems += describe_table(table, source.input_columns)
    problems += modality.find_problems(table, is_readable)

    problem_table = make_problem_table(problems)
    files = _get_image_paths(problem_table["image"], table, source.annotations.root)
    name_mask = NameMask.from_files(files.values())
    lines = []
    for problem in sorted(problems, key=lambda problem: CATEGORIES.index(problem.kind)):
        quoted_paths = [files[row.image] for row in problem.rows[:_MAX_QUOTED_PATHS]]
        lines.append((problem.kind, name_mask.mask_text(problem.summary, quoted_paths)))
    return Report(table, is_readable, lines, problem_table, files, next(iter(read_errors), None))


def _find_split_errors(table: pd.DataFrame, *, has_read_errors: bool) -> list[RowError]:
    """Find split errors, including patient leakage through rows rejected for their shape."""
    errors = [error for column in _SPLIT_COLUMNS for error in find_split_errors(table, column)]
    if has_read_errors:
        with suppress(InputError):  # other formats have no table with an image column
            raw_table = read_csv_table(get_source(table), key="image").dropna(subset="image")
            normalize_split_columns(raw_table)
            reported_rows = {row[:2] for error in errors for row in error.rows}
            leaks = (error for column in _SPLIT_COLUMNS for error in find_leaks(raw_table, column))
            errors += [error for error in leaks if {row[:2] for row in error.rows} - reported_rows]
    return errors


def _merge_notes(notes: Sequence[Note], read_errors: Sequence[RowError]) -> Iterator[Problem]:
    """Merge equal notes, omitting files that are unused only because their row was rejected."""
    rejected_images = {row.image for error in read_errors for row in error.rows}
    for category, description in dict.fromkeys(note[:2] for note in notes):
        matching_notes = [note for note in notes if note[:2] == (category, description)]
        rows = [row for note in matching_notes for row in note.rows]
        reported_rows = [row for row in rows if row.row or row.image not in rejected_images]
        if count := sum(note.number for note in matching_notes) - len(rows) + len(reported_rows):
            example = (
                f", as {reported_rows[0].image}" if reported_rows and reported_rows[0].image else ""
            )
            yield Problem(category, f"{count:,} {description}{example}", reported_rows)


def _read_valid_rows(data: StrPath, labels: Labels) -> tuple[DataSource, list[RowError]]:
    """Read repeatedly, excluding the rejected rows each time, to collect all row errors."""
    read_errors: list[RowError] = []
    rejected_rows: set[BadRow] = set()
    while True:
        try:
            excluded = {(row.file, row.row) for row in rejected_rows}
            return read_source(data, labels, excluded=excluded).by_slice, read_errors
        except RowError as error:
            if rejected_rows.issuperset(error.rows):  # this reader cannot exclude rows
                raise read_errors[0] from None
            read_errors.append(error)
            rejected_rows.update(error.rows)
        except InputError:
            if read_errors:  # for example, all rows were excluded
                raise read_errors[0] from None
            raise


def _get_image_paths(images: pd.Series, table: pd.DataFrame, root: Path) -> dict[str, Path]:
    """Return the path of each of ``images``, including those whose only row was rejected."""
    paths = dict(zip(table["image"], table[PATH], strict=True))
    return {image: Path(paths.get(image, root / image)) for image in images.unique()}


def _convert_row_error(error: RowError, table: pd.DataFrame) -> Problem:
    summary = str(error).removeprefix(get_source(table)).lstrip(":, ")
    return Problem("error", summary, list(error.rows))


def _find_missing_images(table: pd.DataFrame, missing_reasons: pd.Series) -> Iterator[Problem]:
    categories = missing_reasons.astype(object).str.replace(
        r"the mask .* has (\w+ \w+ \w+).*", r"the mask has \1", regex=True
    )
    for category in categories.dropna().unique():
        in_category = (categories == category).to_numpy()
        rows = table[in_category]
        summary = (
            f"{len(get_unique_images(rows)):,} images, as {rows['image'].iloc[0][:48]}: {category}"
        )
        yield Problem(
            "missing", summary, list_bad_rows(rows, missing_reasons[in_category].tolist())
        )


def _check_missing_count(
    table: pd.DataFrame, missing_reasons: pd.Series, skip_missing: bool, advice: str
) -> Iterator[Problem]:
    image_indices = pd.Series(compute_image_indices(table), table.index)
    if (
        missing_count := image_indices[missing_reasons.notna()].nunique()
    ) == image_indices.nunique():
        yield Problem("error", f"all {missing_count:,} images are missing. {advice}".strip())
    elif missing_count and not skip_missing:
        hint = (
            f"--skip-missing continues with the other {image_indices.nunique() - missing_count:,}"
        )
        yield Problem(
            "error", f"{missing_count:,} of {image_indices.nunique():,} images are missing; {hint}"
        )
