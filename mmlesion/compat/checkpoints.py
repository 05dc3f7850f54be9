"""MMEngine patches that load checkpoints and model files without executing code from them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mmengine.registry.registry as registry_module
import mmengine.runner.checkpoint as checkpoint_module
import numpy as np
from mmengine.logging import HistoryBuffer

from mmlesion.errors import InputError


def replace_url_loader(load_url: Callable[..., Any]) -> None:
    """Replace the loader of all MMEngine URL schemes, which unpickles arbitrary objects."""
    checkpoint_module.load_url = load_url


@contextmanager
def restore_checkpoint_loaders() -> Iterator[None]:
    """Restore MMEngine's checkpoint loaders when the context exits."""
    loader = checkpoint_module.CheckpointLoader
    schemes, load_url = loader._schemes.copy(), checkpoint_module.load_url
    try:
        yield
    finally:
        loader._schemes, checkpoint_module.load_url = schemes, load_url


@contextmanager
def forbid_registry_imports() -> Iterator[None]:
    """Stop registries from importing unregistered names, even those derived from arguments."""
    original_importer = registry_module.get_object_from_string
    registry_module.get_object_from_string = lambda name: None
    try:
        yield
    finally:
        registry_module.get_object_from_string = original_importer


def get_checkpoint_globals() -> list[Any]:
    """Return the globals that ``torch.load(weights_only=True)`` needs for MMEngine checkpoints."""
    from mmengine.optim.scheduler import OneCycleParamScheduler

    allowed_methods = [(HistoryBuffer, name) for name in ("min", "max", "current", "mean")]
    allowed_methods += [
        (OneCycleParamScheduler, f"_annealing_{name}") for name in ("cos", "linear")
    ]

    def get_method(owner: object, name: str) -> Any:
        if (owner, name) not in allowed_methods:
            raise InputError(
                "the checkpoint was not opened: it contains more than data "
                "(a `getattr` call outside the allowlist)"
            )
        return getattr(owner, name)

    reconstruct_array = np.zeros(0).__reduce__()[0]
    reconstruct_scalar = np.float64(0).__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("f4", "f8", "i4", "i8")]
    numpy1_aliases = [
        (reconstruct_array, "numpy.core.multiarray._reconstruct"),
        (reconstruct_scalar, "numpy.core.multiarray.scalar"),
    ]
    return [
        HistoryBuffer,
        OneCycleParamScheduler,
        (get_method, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        reconstruct_array,
        reconstruct_scalar,
        *dtypes,
        *numpy1_aliases,
    ]
