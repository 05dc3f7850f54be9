"""The interface of a cross-view relation, common to both two-view detectors.

B  images       R  regions per image, padded       K  keys       D  features per region
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from mmlesion.registry import MODELS, build_component
from mmlesion.structures import ViewPairs


class Related(NamedTuple):
    """The output of a relation that returns links or attention in addition to features.

    Attributes:
        features: ``[B, R, D]``.
        links: ``[B, R, K]``, logits that a region and a key of the other view are the same lesion.
            The head trains them, and assigns linked findings the same ``lesion_id``.
        attention: ``[B, R, K]``, each key's fraction of the update to a region's features.
    """

    features: Tensor
    links: Tensor | None = None
    attention: Tensor | None = None


class Relation(Protocol):
    """A module registered in ``MODELS``. If it has a ``features`` parameter, that is set to D."""

    def forward(self, features: Tensor, shapes: Tensor, pairs: ViewPairs) -> Tensor | Related:
        """Update each region's features from the other view of the same breast.

        Args:
            features: ``[B, R, D]``, in float32.
            shapes: ``[B, R, 5]``, the regions as ellipses in input pixels.
            pairs: The pairing of the images, and the regions that are keys.

        Returns:
            Updated features ``[B, R, D]``, as a tensor or in a :class:`Related`. The features of
            an unpaired view must not depend on any other image.
        """


@dataclass(frozen=True)
class DefaultType:
    """An annotation for an argument whose config may omit ``type``."""

    name: str


def build_relation(config: Mapping[str, Any], default: DefaultType, features: int) -> nn.Module:
    """Build a relation from ``config``, whose ``type`` defaults to ``default.name``."""
    return build_component(MODELS, {"type": default.name, **config}, features=features)


def apply_relation(
    relation: nn.Module, features: Tensor, shapes: Tensor, pairs: ViewPairs
) -> Related:
    """Call ``relation``, and return its output as a :class:`Related`."""
    result = relation(features, shapes, pairs)
    return Related(result) if isinstance(result, Tensor) else Related(*result)


def get_key_count(relation: nn.Module | None, default: int) -> int:
    """Return the relation's ``keys`` if it is an integer, and otherwise ``default``."""
    keys = getattr(relation, "keys", None)
    return keys if isinstance(keys, int) else default
