"""Selection of the labels of a mask or dataset that are lesions."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from mmlesion.errors import InputError, format_truncated_list

IGNORE = "ignore"
_MAX_LISTED_LABELS = 40
_MAX_LESION_ML = 500
_LESION_PATTERN = re.compile(
    r"tumou?r|lesion|nodul|mass(?!et)|cancer|carcinom|metasta|neoplas|malign|benign|cyst|polyp|oma"
    r"s?\b|\bi?gtv|\bmets?\b|\bgg[on]\b|ground glass|\bsolid|lymph|\bnodes?\b|\bhcc\b|finding"
)
_NON_LESION_PATTERN = re.compile(
    r"\b(body|external|skin|patient|couch|table|lungs?|lobes?|liver|kidneys?|spleen|pancreas|heart"
    r"|aorta|vessels?|arter(y|ies)|veins?|airways?|trachea|bronch\w+|o?esophagus|stomach|bowel|colon"
    r"|rectum|bladder|gallbladder|prostate|cord|spinal\w*|brain\w*|bones?|ribs?|vertebrae?|muscle"
    r"|breasts?|pectoral\w*|nipple|parotid\w*|mandible|eyes?|ptv|ctv|itv|prv|oar)\b"
)
_NEUTRAL_PATTERN = re.compile(
    r"(segment|segmentation|label|roi|region|mask|class|object|foreground)?\s*"
)


class LabelError(InputError):
    """An error caused by a wrong or missing ``--labels``, rather than by one row."""


def is_selected_label(name: str, numbers: Sequence[object], pattern: str) -> bool:
    """Return whether a ``--labels`` entry matches a label's name (ignoring case) or number."""
    name = name.strip().casefold()
    pattern = pattern.strip().casefold()
    is_number = [pattern] == list(map(str, numbers))
    return is_number or (bool(name) and (name == pattern or fnmatchcase(name, pattern)))


def has_organ_labels(names: Sequence[str]) -> bool:
    """Return whether ``names`` include an organ, or both a lesion and an unrecognized label."""
    names = [name for name in dict.fromkeys(names) if name.casefold() != IGNORE]
    normalized_names = [
        re.sub(r"[\W\d_]+", " ", _split_camel_case(name).casefold()).strip() for name in names
    ]
    non_lesion_names = [
        text
        for text in normalized_names
        if not _LESION_PATTERN.search(text) and not _NEUTRAL_PATTERN.fullmatch(text)
    ]
    has_lesions = any(map(_LESION_PATTERN.search, normalized_names))
    return bool(non_lesion_names and has_lesions) or any(
        map(_NON_LESION_PATTERN.search, non_lesion_names)
    )


def is_organ_sized(name: str, volume_ml: float) -> bool:
    """Return whether ``volume_ml`` is too large for a lesion and ``name`` does not denote one."""
    is_named_lesion = _LESION_PATTERN.search(_split_camel_case(name).casefold().replace("_", " "))
    return volume_ml > _MAX_LESION_ML and not is_named_lesion and name.casefold() != IGNORE


def make_labels_required_error(names: Sequence[object], source: object) -> LabelError:
    """Create the error for a ``source`` whose label ``names`` require ``--labels``."""
    return LabelError(
        f"{source} has the labels {format_truncated_list(names, _MAX_LISTED_LABELS)}, "
        "which may not all be lesions: select the lesions with --labels"
    )


def make_unknown_labels_error(
    unknown: Sequence[str], available: Sequence[object], source: object
) -> LabelError:
    """Create the error for ``--labels`` entries that ``source`` does not contain."""
    available_text = (
        f"only {format_truncated_list(available, _MAX_LISTED_LABELS)}"
        if available
        else "nor any other"
    )
    return LabelError(
        f"--labels: {source} has no label {format_truncated_list(unknown)}, {available_text}"
    )


def drop_nested_labels(regions: Mapping[str, Sequence[int]]) -> list[str]:
    """Return the names of the ``regions`` not nested in another, as a tumor core is."""
    values = {name: set(label_values) for name, label_values in regions.items()}
    return [name for name in values if not any(values[name] < other for other in values.values())]


def _split_camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # as in LungLeft
