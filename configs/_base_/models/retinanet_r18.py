# MMDetection's RetinaNet, with small anchors and a narrow FPN and head, for a CPU.
_base_ = "mmdet::_base_/models/retinanet_r50_fpn.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="resnet18.tv_in1k",
        out_indices=[1, 2, 3],
        in_channels=1,
    ),
    neck=dict(in_channels=[64, 128, 256], out_channels=64, start_level=0, num_outs=3),
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        stacked_convs=1,
        anchor_generator=dict(octave_base_scale=2, ratios=[1.0], strides=[4, 8, 16]),
    ),
    # FROC needs the low scores too.
    test_cfg=dict(nms_pre=300, score_thr=0, nms=dict(iou_threshold=0.1)),
)
