"""``mmlesion export``."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from mmlesion.checkpoint.model_file import load_model, save_model
from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.errors import InputError
from mmlesion.inference.onnx_file import is_onnx, save_onnx
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import validate_output_file


def export(model: StrPath, out: StrPath) -> None:
    """Write ``model`` to ``out`` as ``.onnx``, or as a half-size float16 ``.safetensors`` file."""
    if not is_onnx(out) and Path(out).suffix != ".safetensors":
        raise InputError(f"--out must end in .onnx or .safetensors, got {out}")
    validate_output_file(out, path := resolve_model_path(model), is_replaceable=_is_export)
    network, _, info = load_model(path)
    if is_onnx(out):
        return save_onnx(out, network, info)
    weights = network.state_dict()
    half_weights = {
        name: tensor.half() if tensor.is_floating_point() else tensor
        for name, tensor in weights.items()
    }
    # Some batch norm variances exceed the float16 range, and stay in float32.
    save_model(
        out,
        {
            name: tensor if tensor.isfinite().all() else weights[name]
            for name, tensor in half_weights.items()
        },
        info,
    )


def _is_export(path: Path) -> bool:
    """Return whether ``path`` is an export; a float32 file may be the only copy of its weights."""
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        return any(file.get_slice(name).get_dtype() == "F16" for name in file.keys())  # noqa: SIM118
    return is_onnx(path)
