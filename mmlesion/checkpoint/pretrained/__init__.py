"""Pretrained models that ship with the package. docs/models.md has their model cards."""

from pathlib import Path

from mmlesion.errors import InputError

PRETRAINED_MODELS = ("lung-nodule", "breast-mass")


def resolve_model_path(model: object) -> Path:
    """Return the path of ``model``, which is a file or the name of a pretrained model."""
    path = Path(str(model)).expanduser()
    if path.is_file():
        return path
    if (name := str(model).lower().replace("_", "-")) in PRETRAINED_MODELS:
        return Path(__file__).with_name(f"{name}.safetensors")
    raise InputError(f"{model} is not a file or a pretrained model: {', '.join(PRETRAINED_MODELS)}")
