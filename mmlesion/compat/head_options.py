"""The keys that MMDetection 3.3's heads read from ``train_cfg`` and ``test_cfg``.

MMDetection does not declare them. A class also reads the keys of its base classes.
"""

_NMS_KEYS = "max_per_img nms score_thr"
_PISA_KEYS = "carl isr"

_KEYS_BY_CLASS = {
    "AnchorHead": "allowed_border assigner pos_weight sampler",
    "BBoxHead": f"{_NMS_KEYS} pos_weight",
    "BaseDenseHead": f"{_NMS_KEYS} min_bbox_size nms_pre",
    "CascadeRPNHead": "allowed_border assigner pos_weight sampler",
    "CascadeRoIHead": "assigner mask_thr_binary sampler",
    "CenterNetHead": "local_maximum_kernel topk",
    "CornerHead": "corner_topk distance_threshold local_maximum_kernel",
    "DDODHead": "reg_assigner",
    "DETRHead": "assigner max_per_img sampler",
    "DynamicRoIHead": "dynamic_rcnn",
    "GARPNHead": "nms_across_levels nms_post",
    "GridHead": "pos_radius",
    "GridRoIHead": "max_num_grid",
    "GuidedAnchorHead": "center_ratio ga_assigner ga_sampler ignore_ratio",
    "PISARetinaHead": _PISA_KEYS,
    "PISARoIHead": _PISA_KEYS,
    "PISASSDHead": _PISA_KEYS,
    "PointRendRoIHead": "scale_factor subdivision_num_points subdivision_steps",
    "RepPointsHead": "init refine sampler",
    "SABLRetinaHead": "assigner pos_weight sampler",
    "SSDHead": "neg_pos_ratio smoothl1_beta",
    "SparseRoIHead": "max_per_img",
    "StandardRoIHead": "assigner mask_thr_binary sampler",
    "TOODHead": "alpha beta initial_assigner initial_epoch",
    "TridentRoIHead": "max_per_img nms",
    "YOLOV3Head": "assigner conf_thr sampler",
    "YOLOXHead": "assigner",
    "CondInstBboxHead": "mask_thr",
    "GLIP": "chunked_size",
    "GroundingDINO": "chunked_size",
    "MaskPointHead": "importance_sample_ratio num_points oversample_ratio",
    "RTMDetInsHead": "mask_thr_binary",
    "SOLOHead": "filter_thr kernel mask_thr max_per_img nms_pre score_thr sigma",
    "YOLACTHead": "iou_thr mask_thr mask_thr_binary neg_pos_ratio top_k",
}


def get_option_keys(component: type) -> set[str]:
    """Return the keys that a class reads through its MMDetection base classes."""
    bases = (base for base in component.__mro__ if base.__module__.startswith("mmdet."))
    return {key for base in bases for key in _KEYS_BY_CLASS.get(base.__name__, "").split()}
