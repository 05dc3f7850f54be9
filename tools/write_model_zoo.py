"""Write docs/model_zoo.md from the metafiles. A test keeps it current."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/model_zoo.md"

_INTRODUCTION = """\
# Model zoo

<!-- tools/write_model_zoo.py writes this page from configs/*/metafile.yml. -->

Mean sensitivity is over 0.5, 1, 2 and 4 false positives (FP) per image. Parentheses hold 95%
bootstrap intervals over patients, and ± is the standard deviation over seeds. Differences are
paired by patient. All models were trained on a CPU: the bfloat16 CPU, unless Zen 3 is named.
[Benchmarks](benchmarks.md#datasets-and-hardware) describes the datasets and both machines.
"""
_TWO_DECIMAL_METRICS = ("Fraction", "FP per", "Malignancy")

Result = dict[str, Any]


def make_page() -> str:
    """Return the page's text."""
    sections = [_INTRODUCTION]
    for name in yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]:
        metafile = yaml.safe_load((ROOT / name).read_text())
        (collection,) = metafile["Collections"]
        sections += [f"## {collection['Name']}\n", collection["Method"]]
        sections.append(f"[The configs](../{collection['README']}) have their own page.\n")
        by_dataset: dict[str, list[Result]] = {}
        for model in metafile["Models"]:
            for result in model["Results"]:
                by_dataset.setdefault(result["Dataset"], []).append(result | model)
        sections += ["".join(_format_table(*item)) for item in by_dataset.items()]
    return "\n".join(sections)


def _format_table(dataset: str, results: list[Result]) -> Iterator[str]:
    longest_first = sorted(results, key=lambda result: -len(result["Metrics"]))
    metrics = list(dict.fromkeys(name for result in longest_first for name in result["Metrics"]))
    details = ["Training"] if any("Training" in result for result in results) else []
    rows = [[dataset, *details, *metrics], ["---"] * (1 + len(details) + len(metrics))]
    for result in results:
        title = ", ".join(filter(None, [f"`{result['Name']}`", result.get("Variant")]))
        values = [_format_value(result, name) for name in metrics]
        rows.append([title, *(result.get(name, "") for name in details), *values])
    return (f"| {' | '.join(row)} |\n" for row in rows)


def _format_value(result: Result, metric: str) -> str:
    if (value := result["Metrics"].get(metric)) is None:
        return ""
    decimal_count = 2 if metric.startswith(_TWO_DECIMAL_METRICS) else 3
    text = f"{value:g}" if metric.endswith(" mm") else f"{value:.{decimal_count}f}"
    if interval := result.get("Intervals", {}).get(metric):
        text += f" {interval}" if interval.startswith("±") else f" ({interval})"
    return text


if __name__ == "__main__":
    PAGE.write_text(make_page())
