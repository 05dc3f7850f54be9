"""A detector comparison as a citable table, with a caption that states the evaluation setup."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mmlesion.visualization.summary import (
    NOT_REACHED,
    Result,
    format_numbers,
    format_rate_list,
    format_with_interval,
    make_curve_note,
    make_leak_note,
)
from mmlesion.visualization.table import Table, make_printable

QUOTED_MARKER = "†"
_POINT_NAMES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}


def make_comparison_table(result: Result) -> Table:
    """Return the table of a comparison ``result``, with intervals below each row."""
    rows = result["rows"]
    metrics = [dict(_iterate_metrics(result, row)) for row in [*rows, *result["quoted"]]]
    is_paired = len(rows) > 1
    header = ["", "Seeds", *metrics[0], *(["Difference", "p"] if is_paired else [])]
    cells = [header]
    row_indices = []
    for row, row_metrics in zip([*rows, *result["quoted"]], metrics, strict=True):
        is_measured = "seeds" in row
        name = row["name"] if is_measured else f"{row['name']} {QUOTED_MARKER}"
        values, intervals = zip(*row_metrics.values(), strict=True)
        line = [name, str(row.get("seeds", ""))]
        line += format_numbers(values, ".3f", NOT_REACHED if is_measured else "")
        interval_cells = ["", "", *map(_format_interval, intervals)]
        if row.get("spread") is not None:
            line[header.index("Mean")] += f" ± {row['spread']:.3f}"
        if is_paired:
            has_difference = is_measured and row is not rows[0]
            line += (
                [format_with_interval(row["difference"], None, "+.3f"), _format_p_value(row)]
                if has_difference
                else ["", ""]
            )
            interval_cells += [
                _format_interval(row["interval"], "+.3f") if has_difference else "",
                "",
            ]
        row_indices.append(len(cells))
        cells += [line, interval_cells] if any(interval_cells) else [line]
    best = _find_best_cells(metrics[: len(rows)], row_indices) if is_paired else set()
    return Table(make_caption(result), cells, best=best)


def make_caption(result: Result) -> str:
    """Return the caption of a comparison ``result``: data, hit rule, statistics and caveats."""
    unit = result["per"]
    rows = result["rows"]
    sentences = [
        f"Sensitivity at each number of false positives (FP) per {unit}, on {result['scope']}.",
        f"A hit is {result['rule']}.",
        f"Mean is over {format_rate_list(result['mean_over'])} FP per {unit}.",
    ]
    if any(row["seeds"] > 1 for row in rows):
        sentences.append("Values are means over seeds, and ± is their standard deviation.")
    if result["resamples"]:
        sentences.append(
            f"Intervals are 95%, from a bootstrap over {result['patients']:,} patients."
        )
    if len(rows) > 1:
        sentences.append("Differences in the mean are from the first row, and paired by patient.")
    if "at_threshold" in rows[0]:
        sentences.append("Precision, recall and F1 are at one score, with repeat hits as FP.")
    if result["quoted"]:
        sentences.append(
            f"{QUOTED_MARKER} Quoted, and not measured here: the data and rule may differ."
        )
    if unchecked := [row for row in rows if not row["leak_checked"]]:
        names = make_printable(", ".join(row["name"] for row in unchecked))
        sentences.append(make_leak_note(unchecked[0], names if unchecked != rows else ""))
    return " ".join([*sentences, *_iterate_row_notes(result)])


def describe_differences(result: Result) -> Iterator[str]:
    """Yield a sentence on each row's difference from the first row, and its significance."""
    first, *others = result["rows"]
    for row in others:
        if row["difference"] is None:
            continue
        if round(row["difference"], 3) == 0:
            yield make_printable(
                f"{row['name']} and {first['name']} have the same mean sensitivity."
            )
            continue
        better, worse = (row, first) if row["difference"] > 0 else (first, row)
        claim = f"{better['name']} is better than {worse['name']} by {abs(row['difference']):.3f}"
        significance = "but without an interval its significance is unknown"
        if row["interval"]:
            low, high = row["interval"]
            significance = (
                f"which is {'statistically' if low * high > 0 else 'not statistically'} "
                "significant on these patients"
            )
        yield make_printable(f"{claim} in mean sensitivity, {significance}.")


def make_comparison_frame(result: Result) -> pd.DataFrame:
    """Return ``result`` with one number per cell, for CSV. Each row includes the caption's data."""

    def make_interval_columns(name: str, value: Any, interval: Any) -> dict[str, Any]:
        low, high = interval or (None, None)
        return {name: value, f"{name}_low": low, f"{name}_high": high}

    def make_record(row: Result) -> dict[str, Any]:
        rates = (f"sensitivity_at_{rate}" for rate in format_numbers(result["fp_per_image"]))
        record = {"name": row["name"], "seeds": row.get("seeds")}
        metrics = zip(rates, row["sensitivity"], _get_rate_intervals(row), strict=True)
        for metric in metrics:
            record |= make_interval_columns(*metric)
        if "seeds" not in row:
            return record | {"mean_sensitivity": row["mean_sensitivity"], "quoted": 1}
        record |= make_interval_columns(
            "mean_sensitivity", row["mean_sensitivity"], row["mean_sensitivity_interval"]
        )
        record |= make_interval_columns("difference", row["difference"], row["interval"])
        record |= {name: row[name] for name in ("p_value", "spread")}
        record["images_left_out"] = result["images_left_out"]
        record |= {name: row[name] for name in ("patients_trained_on", "curve_ends_at")}
        for key in "at_threshold", "subgroups":
            for name, value in row.get(key, {}).items():
                record |= make_interval_columns(name, value, row[f"{key}_intervals"].get(name))
        metadata = {name: result[name] for name in ("rule", "per", "images", "patients", "lesions")}
        return record | metadata | {"quoted": 0, "caption": make_caption(result)}

    table = pd.DataFrame(map(make_record, [*result["rows"], *result["quoted"]]))
    counts = ["seeds", "images_left_out", "patients_trained_on", "images", "patients", "lesions"]
    return table.astype(dict.fromkeys(counts, "Int64"))


def _iterate_metrics(result: Result, row: Result) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Yield each column name with the value and interval of ``row``."""
    at_rates = zip(row["sensitivity"], _get_rate_intervals(row), strict=True)
    yield from zip(format_numbers(result["fp_per_image"]), at_rates, strict=True)
    yield "Mean", (row["mean_sensitivity"], row.get("mean_sensitivity_interval"))
    names = _POINT_NAMES | {"fp_per_image": f"FP per {result['per']}"}
    for key in "at_threshold", "subgroups":
        for name in result["rows"][0].get(key, {}):
            metric = row.get(key, {}).get(name), row.get(f"{key}_intervals", {}).get(name)
            yield names.get(name, name), metric


def _get_rate_intervals(row: Result) -> list[Any]:
    return row.get("sensitivity_interval") or [None] * len(row["sensitivity"])


def _find_best_cells(
    metrics: list[dict[str, tuple[Any, Any]]], row_indices: list[int]
) -> set[tuple[int, int]]:
    """Return the (row, column) cells with each column's best value after rounding."""
    best = set()
    for column, name in enumerate(metrics[0], 2):
        column_values = zip(row_indices, (row[name][0] for row in metrics), strict=False)
        values = {line: round(value, 3) for line, value in column_values if value is not None}
        best_value = (min if name.startswith("FP per") else max)(values.values(), default=None)
        best |= {(line, column) for line, value in values.items() if value == best_value}
    return best


def _iterate_row_notes(result: Result) -> Iterator[str]:
    for row in result["rows"]:
        notes = [make_curve_note(result, row)]
        if count := row["patients_trained_on"]:
            notes.append(f"NOT HELD OUT: it trained on {count:,} of these patients.")
        if count := row["patients_validated_on"]:
            notes.append(f"It was validated on {count:,} of these patients.")
        if any(notes):
            yield make_printable(f"{row['name']}: {' '.join(filter(None, notes))}")


def _format_interval(interval: Any, format_spec: str = ".2f") -> str:
    if not interval:
        return ""
    return (" to " if "+" in format_spec else "\N{EN DASH}").join(
        format_numbers(interval, format_spec)
    )


def _format_p_value(row: Result) -> str:
    return "" if row["p_value"] is None else f"{row['p_value']:.2g}"
