"""The result of one detector as text tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mmlesion.evaluation.measurement import MIN_ELONGATED_RATIO
from mmlesion.visualization.table import Table

Result = dict[str, Any]
NOT_REACHED = "not reached"


def format_headline(result: Result) -> str:
    """Return the label of the mean sensitivity in ``result``, with its FP rates."""
    return f"Mean sensitivity at {format_rate_list(result['mean_over'])} FP per {result['per']}"


def format_rate_list(rates: Sequence[float]) -> str:
    """Format ``rates`` as a list, such as "0.5, 1 and 2"."""
    *others, last = format_numbers(rates)
    return f"{', '.join(others)} and {last}"


def make_curve_note(result: Result, curve: Result | None = None) -> str:
    """Return a note if the curve ends before the last rate. ``curve`` is a comparison row."""
    curve = curve or result
    if curve["curve_ends_at"] >= max(*result["fp_per_image"], *result["mean_over"]):
        return ""
    prefix = f"The curve ends at {curve['curve_ends_at']:.3g} FP per {result['per']}"
    if curve["cut_at_score"] is None:
        return f"{prefix}; higher rates keep its last sensitivity."
    return (
        f"{prefix}, as the predictions were cut at the score {curve['cut_at_score']:.3g}. "
        "For higher rates, run detect with --threshold 0."
    )


def make_leak_note(result: Result, subject: str = "") -> str:
    """Return a note if the leakage check was skipped, naming the detectors in ``subject``."""
    if result["leak_checked"]:
        return ""
    return (
        f"The check for leaks was skipped{subject and ' for '}{subject}: "
        "no run.json lists all patients that the model trained on."
    )


def format_with_interval(
    value: float | None, interval: Sequence[float] | None, format_spec: str = ".3f"
) -> str:
    """Format ``value`` and its ``interval``; None gives ``NOT_REACHED``."""
    if value is None:
        return NOT_REACHED
    return f"{value:{format_spec}} {_format_interval(interval, format_spec)}".strip()


def make_result_tables(result: Result) -> Iterator[Table]:
    """Yield the tables of ``result``, which is from :func:`mmlesion.evaluation.analyse`."""
    rates = [f"FP per {result['per']}", *format_numbers(result["fp_per_image"])]
    title = "FROC"
    if result["resamples"]:
        title += f"; intervals are 95%, over {result['patients']:,} patients"
    yield Table(title, [rates, *_iterate_rate_rows(result)])
    if val_metrics := result.get("from_val"):
        actual_rates = [f"{rates[0]} here", *format_numbers(val_metrics["fp_per_image"], ".2f")]
        yield Table(
            "At thresholds fixed on val",
            [[f"{rates[0]} on val", *rates[1:]], actual_rates, *_iterate_rate_rows(val_metrics)],
        )
    if point := result.get("at_threshold"):
        names = {"Precision": "precision", "Recall": "recall", "F1": "f1", rates[0]: "fp_per_image"}
        intervals = result["at_threshold_intervals"]
        rows = [
            [name, format_with_interval(point[key], intervals[key])] for name, key in names.items()
        ]
        yield Table(
            f"At the score {result['at_threshold_text']}, with repeat hits as FP", rows, False
        )
    if rows := _make_measurement_rows(result):
        yield Table(
            f"On the {result['measurement']['matched']:,} lesions found at any score", rows, False
        )
    if breasts := result.get("breasts"):
        title = "Breasts with a lesion found in any view"
        yield Table(title, [["", "Breasts", *rates[1:], "Mean"], _make_group_row("All", breasts)])
    if links := result.get("links"):
        rows = [
            [
                f"Linked, of {links['pairs']:,} lesions found in both views",
                *format_numbers([links["accuracy"]], ".3f"),
            ],
            [
                f"Correct, of {links['links']:,} links made",
                *format_numbers([links["precision"]], ".3f"),
            ],
        ]
        yield Table(f"Links between views, at {links['fp_per_image']} FP per image", rows, False)
    if (malignancy := result.get("malignancy")) and malignancy["auc"] is not None:
        title = (
            f"Malignancy of {malignancy['found']:,} lesions found, of {malignancy['lesions']:,} "
            f"with a pathology; {malignancy['malignant']:,} are malignant"
        )
        auc = format_with_interval(malignancy["auc"], malignancy["auc_interval"])
        yield Table(title, [["AUC", auc]], False)
    for name, groups in result["subgroups"].items():
        header = ["", "Lesions", *rates[1:], "Mean"]
        rows = [_make_group_row(value, group) for value, group in groups.items()]
        if all("fp_per_image" in group for group in groups.values()):
            header.append(f"Group FP at {rates[1]}")
            for row, group in zip(rows, groups.values(), strict=True):
                row += format_numbers(group["fp_per_image"][:1], ".2f")
        yield Table(f"Sensitivity by {name}, at the full dataset's {rates[0]}", [header, *rows])


def _iterate_rate_rows(metrics: Result) -> Iterator[list[str]]:
    yield ["Sensitivity", *format_numbers(metrics["sensitivity"], ".3f", NOT_REACHED)]
    if bounds := metrics["sensitivity_interval"]:
        lows, highs = zip(*(bound or (None, None) for bound in bounds), strict=True)
        yield ["Interval from", *format_numbers(lows, ".3f")]
        yield ["Interval to", *format_numbers(highs, ".3f")]
    yield ["Score threshold", *metrics["threshold_text"]]
    for key in "true_positives", "false_positives", "false_negatives":
        yield [key.replace("_", " ").capitalize(), *format_numbers(metrics[key], ",")]


def _make_group_row(name: str, group: Result) -> list[str]:
    if not group["lesions"]:
        return [name, "0", *"-" * (len(group["sensitivity"]) + 1)]
    mean = format_with_interval(group["mean_sensitivity"], group["mean_sensitivity_interval"])
    return [name, f"{group['lesions']:,}", *format_numbers(group["sensitivity"], ".3f"), mean]


def _make_measurement_rows(result: Result) -> list[list[str]]:
    metrics = result["measurement"]
    unit = "mm" if "long_error_mm" in metrics else "px"
    rows = [
        (f"{axis.capitalize()}-axis {statistic}", f"{axis}_{statistic}_{unit}", f"{sign}.2f", unit)
        for statistic, sign in (("error", ""), ("bias", "+"))
        for axis in ("long", "short")
    ]
    rows += [
        ("Diameter error", "diameter_error_mm", ".2f", "mm"),
        ("Diameter bias", "diameter_bias_mm", "+.2f", "mm"),
    ]
    if result["shape"] == "ellipse":
        rows += [
            ("Mean ellipse IoU", "iou", ".3f", ""),
            ("Angle error", "angle_error_deg", ".1f", "deg"),
            (
                f"Angle error, axis ratio >= {MIN_ELONGATED_RATIO}",
                "elongated_angle_error_deg",
                ".1f",
                "deg",
            ),
        ]
    intervals = result["measurement_intervals"]
    return [
        [
            name,
            f"{metrics[key]:{format_spec}} {unit}".strip(),
            _format_interval(intervals[key], format_spec),
        ]
        for name, key, format_spec, unit in rows
        if key in metrics
    ]


def _format_interval(interval: Sequence[float] | None, format_spec: str) -> str:
    return f"({interval[0]:{format_spec}} to {interval[1]:{format_spec}})" if interval else ""


def format_numbers(
    values: Iterable[float | None], format_spec: str = "g", default: str = "-"
) -> list[str]:
    """Format each of ``values`` with ``format_spec``; None gives ``default``."""
    return [default if value is None else f"{value:{format_spec}}" for value in values]
