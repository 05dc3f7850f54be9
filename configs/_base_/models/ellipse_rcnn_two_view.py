# Masses are larger and less distinct than nodules: a deeper first stage, and RoIs pooled from it.
_base_ = "ellipse_rcnn_slim.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=64),
    backbone=dict(
        in_channels=2,
        widths=[32, 48, 64, 96, 96],
        blocks=[1, 1, 1, 1, 1],
        out_indices=[1, 2, 3, 4],
        waves=True,  # DCT initialization
    ),
    neck=dict(in_channels=[48, 64, 96, 96], out_channels=64),
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        # From 14 px to the size of the breast.
        anchor_generator=dict(scales=[1.75, 3.5, 7, 14, 24]),
        prior=0.003,
        loss_bbox=dict(loss_weight=2.0),
    ),
    roi_head=dict(
        from_pixels=False,
        in_channels=64,
        pool=dict(size=5, context=1.25, margin=4),
        convs=[],
        relation=dict(type="AnatomyRelation", keys=8, blocks=1, heads=4),
        jittered=4,  # jittered ground-truth RoIs per image
        quality=(0.1, 0.6),  # IoU range over which the target score rises from 0 to 1
        loss_bbox=dict(loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(spread=0.33, min_sigma=4, min_score=0.1, max_positives=128, size_sigma=0.45),
        nms_pre=48,
        reach=0.7,  # proposal merge radius, in semi-axes
        size_ratio=1.4,
        proposals=16,
    ),
    test_cfg=dict(
        nms_pre=48,
        reach=0.6,  # proposal merge radius, in semi-axes
        size_ratio=1.4,
        proposals=24,
        flips=["vertical"],
        proposal_share=0.8,  # weight of the first-stage score
        nms=dict(shape="box", iou_threshold=0.5),
    ),
)
