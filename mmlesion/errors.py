"""User-facing errors and warnings. Commands print ``InputError`` without a traceback."""

import logging
from collections.abc import Iterable
from functools import cache


class InputError(ValueError):
    """An invalid file, config or argument. The message identifies it and gives the reason."""


@cache
def notify(message: str) -> None:
    """Log a warning about repaired or excluded input, once per distinct ``message``."""
    logging.getLogger("mmlesion").warning(message)


def format_truncated_list(
    names: Iterable[object], max_count: int = 5, separator: str = ", "
) -> str:
    """Join the first ``max_count`` names, and append the count of omitted names."""
    strings = [str(name) for name in names]
    suffix = f" and {len(strings) - max_count:,} more" if len(strings) > max_count else ""
    return separator.join(strings[:max_count]) + suffix
