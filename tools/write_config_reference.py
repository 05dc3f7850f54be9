"""Write most of docs/config_reference.md from the docstrings. A test keeps it current."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, is_typeddict

from mmlesion import registry
from mmlesion.config import preprocessing, sections
from mmlesion.evaluation.metrics import ScoringMetric
from mmlesion.models import options

PAGE = Path(__file__).resolve().parents[1] / "docs/config_reference.md"
MARK = "<!-- What follows is written by tools/write_config_reference.py. -->\n"

_GROUPS = {
    "Models": [registry.MODELS, registry.TASK_UTILS],
    "Datasets and pipeline steps": [
        registry.DATASETS,
        registry.DATA_SAMPLERS,
        registry.TRANSFORMS,
    ],
    "Training": [registry.LOOPS, registry.OPTIMIZERS, registry.HOOKS],
    "Metrics": [registry.METRICS],
}


def group_components() -> dict[str, list[Any]]:
    """Return each heading's components and option dicts."""
    groups = {}
    for heading, registries in _GROUPS.items():
        for child in registries:
            child.import_from_location()
        components = [component for child in registries for component in child.module_dict.values()]
        builtin = [
            component for component in components if component.__module__.startswith("mmlesion.")
        ]
        groups[heading] = sorted(
            builtin, key=lambda component: (component.__module__, component.__name__)
        )
    groups["Metrics"].append(ScoringMetric)
    groups["Options of models"] = _list_option_dicts(options)
    groups["Options of a run"] = _list_option_dicts(preprocessing) + _list_option_dicts(sections)
    return groups


def parse_arguments(component: Any) -> dict[str, str]:
    """Return the entries under ``Args:`` in a class's own docstring."""
    section = re.search(r"^Args:\n((?: .*\n?)*)", inspect.cleandoc(component.__doc__), re.MULTILINE)
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section[1] if section else "", re.M)
    return {name: " ".join(text.split()) for name, text in entries}


def make_reference() -> str:
    return "".join(_iterate_lines()).replace("``", "`")


def _list_option_dicts(module: Any) -> list[Any]:
    classes = filter(is_typeddict, vars(module).values())
    return [option for option in classes if option.__module__ == module.__name__]


def _iterate_lines() -> Iterator[str]:
    for heading, components in group_components().items():
        yield f"\n## {heading}\n"
        for component in components:
            summary = re.split(r"\n\n(?:Args|Attributes):", inspect.cleandoc(component.__doc__))[0]
            yield f"\n### {component.__name__}\n\n{re.sub(r':(class|func):', '', summary)}\n"
            arguments = parse_arguments(component)
            keys = component.__annotations__ if is_typeddict(component) else ()
            if inherited := ", ".join(f"`{key}`" for key in keys if key not in arguments):
                yield f"\nIt also has these keys from above: {inherited}.\n"
            if arguments:
                yield "\n| key | meaning and default |\n|---|---|\n"
                yield from (f"| `{name}` | {text} |\n" for name, text in arguments.items())


if __name__ == "__main__":
    introduction = PAGE.read_text().partition(MARK)[0]
    PAGE.write_text(introduction + MARK + make_reference())
