"""Count limits, such as ``max_per_img``, that exempt candidates above a score threshold."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

# A cap for untrained models, which score every anchor highly. Trained models stay below it.
MAX_CANDIDATES = 16_384


def extend_limit(
    limit: int, logits: Tensor, keep_score_thr: float | None, max_count: int = MAX_CANDIDATES
) -> int:
    """Raise ``limit`` to the largest per-image count of scores at or above ``keep_score_thr``.

    ``logits`` is ``[B, ...]``, and the count is capped at ``max_count``. An exported graph keeps
    ``limit``, because its shapes cannot depend on the data.
    """
    if keep_score_thr is None or torch.compiler.is_compiling():
        return limit
    count = int((logits.flatten(1).sigmoid() >= keep_score_thr).sum(1).max())
    return max(limit, min(count, max_count))


def find_surplus(scores: Tensor, limit: int, keep_score_thr: float) -> Tensor:
    """Return the mask ``[B, N]`` of candidates past ``limit`` and below ``keep_score_thr``.

    Dropping them makes an image's results independent of the other images in its batch.
    """
    return (torch.arange(scores.shape[1], device=scores.device) >= limit) & (
        scores < keep_score_thr
    )


def iterate_test_cfgs(model: nn.Module) -> Iterator[MutableMapping[str, Any]]:
    """Yield each ``test_cfg`` of a model's modules, and each dict inside one, once."""
    pending = [getattr(module, "test_cfg", None) for module in model.modules()]
    visited = set()
    while pending:
        node = pending.pop()
        if isinstance(node, MutableMapping) and id(node) not in visited:
            visited.add(id(node))
            yield node
        if isinstance(node, Mapping | list | tuple):
            pending += node.values() if isinstance(node, Mapping) else node
