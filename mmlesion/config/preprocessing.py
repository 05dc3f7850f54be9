"""The config key ``preprocessing``: settings that the train, val and test pipelines share.

It is applied as each config file is read, and then removed. A config that inherits from another
therefore sees ordinary pipelines, and can still edit individual steps.
"""

import re
from collections.abc import Iterator, MutableMapping
from typing import Any, TypedDict

import numpy as np

from mmlesion.errors import InputError, format_truncated_list

STAGES = ("train", "val", "test")
# The stages that use each pipeline variable.
PIPELINES = {"train_pipeline": ["train"], "test_pipeline": ["val", "test"]}
_RGB_CHANNEL_COUNT = 3
_MMLESION_STEPS = ("LoadCT", "LoadImage", "LoadMammogram", "LoadScan", "PackLesionInputs")
_MMLESION_DETECTORS = ("GPN", "EllipseRCNN", "ScanEllipseRCNN")


class PreprocessingOptions(TypedDict, total=False):
    """``preprocessing``. Each key is applied to the train, val and test pipelines.

    Args:
        size: The length of a mammogram's longer side, in pixels. ``depth_scale``, ``depth_unit``
            and the ``sigma`` of ``AddLocalContrast`` scale with it, unless they are set together
            with it.
        spacing_mm: The pixel spacing of a CT slice, in millimeters.
        max_size: The maximum side length of a CT slice, in pixels.
        crop: The side length of the CT training crops, in pixels.
        rotate: The maximum rotation of those crops in either direction, in degrees.
        windows: The (minimum, maximum) HU of each window. Also sets the model's input channels.
        offsets_mm: The offsets of the input slices from the key slice, in millimeters. Also sets
            the model's input channels, or the slice count of ``model.fusion`` if that is set.
    """

    size: int
    spacing_mm: float
    max_size: int
    crop: int | None
    rotate: float
    windows: list[list[float]]
    offsets_mm: list[float]


_STEP_TYPES_BY_OPTION = {
    "size": ["LoadMammogram"],
    "spacing_mm": ["Resample", "RandomResample"],
    "max_size": ["Resample", "RandomResample"],
    "crop": ["RandomResample"],
    "rotate": ["RandomResample"],
    "windows": ["HUWindow"],
    "offsets_mm": ["LoadCT"],
}


def apply_preprocessing(settings: MutableMapping[str, Any], source_text: str = "") -> None:
    """Move a config's ``preprocessing`` into its pipelines and its model, in place.

    Args:
        settings: The config, including its inherited keys.
        source_text: The text of the file or options that set ``preprocessing``. A pixel length that
            it names already refers to the new size, and is not scaled.
    """
    steps = [
        step for stage in STAGES for step in _iterate_steps(settings.get(f"{stage}_dataloader"))
    ]
    if "preprocessing" not in settings or not steps:  # a base file may have only this key
        return
    # Update the pipeline variables too, so that derived configs keep these values.
    all_steps = [
        *steps,
        *(step for name in PIPELINES for step in _iterate_steps(settings.get(name), True)),
    ]
    options = settings["preprocessing"] or {}
    if not options.keys() <= _STEP_TYPES_BY_OPTION.keys():
        return  # check_config reports the unknown key
    sizes = [
        step.get("size") for step in steps if step.get("type") in _STEP_TYPES_BY_OPTION["size"]
    ]
    if sizes and all(
        isinstance(size, int) and size > 0 for size in (options.get("size"), sizes[-1])
    ):
        explicit_keys = set(re.findall(r"\w+", re.sub("#.*", "", source_text)))
        _scale_pixel_lengths(settings, all_steps, options["size"] / sizes[-1], explicit_keys)
    for key, value in options.items():
        # A custom step is included if its config has the key.
        matching_steps = [
            step
            for step in all_steps
            if step.get("type") in _STEP_TYPES_BY_OPTION[key] or key in step
        ]
        if not any(step in steps for step in matching_steps):
            types = {step.get("type") for step in steps}
            supported_options = [
                name
                for name, step_types in _STEP_TYPES_BY_OPTION.items()
                if types.intersection(step_types)
            ]
            raise InputError(
                f"no pipeline step uses preprocessing.{key}; these pipelines support "
                f"{format_truncated_list(supported_options)}"
            )
        for step in matching_steps:
            step[key] = value
    if options.keys() & {"windows", "offsets_mm"} and settings.get("model"):
        _set_channels(
            settings["model"], _count_values(steps, "offsets_mm"), _count_values(steps, "windows")
        )
    settings.pop("preprocessing")


def apply_inherited_preprocessing(settings: MutableMapping[str, Any], source_text: str) -> None:
    """Run :func:`apply_preprocessing` as a file is read, unless it is another package's config."""
    steps = (
        step for stage in STAGES for step in _iterate_steps(settings.get(f"{stage}_dataloader"))
    )
    if any(step.get("type") in _MMLESION_STEPS for step in steps):
        apply_preprocessing(settings, source_text)


def set_step_option(settings: MutableMapping[str, Any], key: str, value: Any) -> None:
    """Apply an option such as ``train_pipeline.LoadCT.cache`` to every step of that type."""
    name, step_type, *arguments = key.split(".")
    steps = [
        step
        for stage in PIPELINES[name]
        for step in _iterate_steps(settings.get(f"{stage}_dataloader"))
    ]
    types = [step.get("type") for step in steps]
    if step_type not in types or len(arguments) != 1:
        raise InputError(
            f"{key} must be {name}.TYPE.ARGUMENT, where TYPE is one of "
            f"{format_truncated_list(dict.fromkeys(types), 10)}"
        )
    for step in [*steps, *_iterate_steps(settings.get(name), True)]:
        if step.get("type") == step_type:
            step[arguments[0]] = value


def _scale_pixel_lengths(
    settings: MutableMapping[str, Any], steps: list[dict], factor: float, explicit_keys: set[str]
) -> None:
    model = settings.get("model") or {}
    lengths: list[tuple[Any, str]]
    lengths = [(step, "sigma") for step in steps if step.get("type") == "AddLocalContrast"]
    lengths.append(((model.get("roi_head") or {}).get("relation"), "depth_unit"))
    lengths.append(((model.get("test_cfg") or {}).get("matching"), "depth_scale"))
    # val and test may share one step, which must be scaled once.
    for node, key in {id(node): (node, key) for node, key in lengths if node}.values():
        if key not in explicit_keys and node.get(key) and factor != 1:
            node[key] = round(node[key] * factor, 1)


def _iterate_steps(node: Any, is_step: bool = False) -> Iterator[dict]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _iterate_steps(item, is_step)
    elif isinstance(node, dict):
        if is_step:
            yield node
        for key, child in node.items():
            yield from _iterate_steps(child, key in ("pipeline", "transforms"))


def _count_values(steps: list[dict], key: str) -> int:
    values = next((step[key] for step in steps if key in step), None)
    if values is None:
        return 1
    dimensions, example = (2, "[[-1000,400]]") if key == "windows" else (1, "[-2.5,0,2.5]")
    if np.ndim(values) != dimensions:
        raise InputError(f"preprocessing.{key} must be a list, such as {example}, got {values}")
    return len(values)


def _set_channels(model: dict, slice_count: int, window_count: int) -> None:
    detector = model.get("detector", model)
    channel_count = slice_count * window_count
    if detector.get("fusion"):
        detector["fusion"]["slices"] = slice_count
    backbone = detector["backbone"]
    # An MMDetection backbone can stay unchanged: fewer than three input channels are repeated.
    if (
        "in_channels" in backbone
        or channel_count > _RGB_CHANNEL_COUNT
        or detector.get("type") in _MMLESION_DETECTORS
    ):
        backbone["in_channels"] = window_count if detector.get("fusion") else channel_count
    if (detector.get("roi_head") or {}).get("from_pixels"):
        detector["roi_head"]["in_channels"] = channel_count
