"""Coverage of a table's lesions by a config's anchors."""

import numpy as np
import pandas as pd
import torch
from mmengine.config import Config
from torch import Tensor

from mmlesion.config.datasets import list_datasets
from mmlesion.config.loading import translate_config_errors
from mmlesion.geometry import box_iou, ellipse_to_box, scale_ellipses
from mmlesion.io.table.schema import compute_image_indices, get_spacings, is_target
from mmlesion.io.table.shapes import get_ellipses
from mmlesion.registry import TASK_UTILS


def describe_anchors(table: pd.DataFrame, cfg: Config) -> str:
    """Describe how many lesions of ``table`` the anchors of ``cfg`` match.

    Lesions are scaled as in the test pipeline, and each anchor is put on the cell nearest a lesion.
    """
    with translate_config_errors(f"the anchors of {cfg.filename}"):
        model = cfg.model.get("detector", cfg.model)
        anchors = TASK_UTILS.build((model.get("rpn_head") or model.bbox_head).anchor_generator)
        assigner = model.train_cfg.get("rpn", model.train_cfg).assigner
        scale = _compute_input_scales(table, list_datasets(cfg, ["test"])[0]["pipeline"])
    is_selected = is_target(table).to_numpy() & np.isfinite(scale).all(1)
    if not is_selected.any():
        return "anchors: no lesion has a known size to match them against"
    lesions = torch.from_numpy(scale_ellipses(get_ellipses(table[is_selected]), scale[is_selected]))

    def format_count(count: int) -> str:
        return f"{count:,} of {len(lesions):,} lesions ({count / len(lesions):.0%})"

    if "pos_iou_thr" not in assigner:  # assignment by center: at most one lesion per cell
        cells = (lesions[:, :2] // min(anchors.strides)[0]).numpy()
        unique_cell_count = len(
            np.unique(np.column_stack([compute_image_indices(table)[is_selected], cells]), axis=0)
        )
        return (
            f"anchors: {format_count(unique_cell_count)} have a cell of their own, "
            "which is sufficient for this config"
        )
    compute_iou = (
        TASK_UTILS.build(assigner.iou_calculator)
        if "iou_calculator" in assigner
        else _compute_box_iou
    )
    max_iou = torch.zeros(len(lesions), dtype=torch.float64)
    for stride, base_anchors in zip(anchors.strides, anchors.base_anchors, strict=True):
        for base_anchor in base_anchors.double():
            step = base_anchor.new_tensor(stride)
            center = (base_anchor[:2] + base_anchor[2:]) / 2
            shift = ((lesions[:, :2] - center) / step).round() * step
            max_iou = max_iou.maximum(
                compute_iou(lesions, base_anchor + shift.repeat(1, 2), is_aligned=True)
            )
    pos_iou_thr = assigner.pos_iou_thr
    neg_iou_thr = assigner.neg_iou_thr
    return (
        f"anchors: {format_count(int((max_iou >= pos_iou_thr).sum()))} reach IoU {pos_iou_thr}. "
        "The rest train on their best anchor only; "
        f"{int((max_iou < neg_iou_thr).sum()):,} stay under {neg_iou_thr}"
    )


def _compute_box_iou(ellipses: Tensor, anchors: Tensor, is_aligned: bool) -> Tensor:
    return box_iou(ellipse_to_box(ellipses), anchors, is_aligned)


def _compute_input_scales(table: pd.DataFrame, pipeline: list[dict]) -> np.ndarray:
    """Return each row's scale from image pixels to network input pixels, ``[N, 2]``."""
    size = table.reindex(columns=["image_width", "image_height"]).to_numpy(float)
    scale = np.ones_like(size)
    for step in pipeline:
        if step["type"] == "LoadMammogram":
            scale *= step["size"] / size.max(1, keepdims=True)
        elif step["type"] == "Resample":
            scale *= np.nan_to_num(get_spacings(table) / step["spacing_mm"], nan=1)
            scale *= np.fmin(1, step.get("max_size", np.inf) / (size * scale).max(1, keepdims=True))
    return scale
