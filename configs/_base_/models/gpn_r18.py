model = dict(
    type="GPN",
    data_preprocessor=dict(type="LesionPreprocessor", mean=114, std=57, pad_size_divisor=16),
    # Strides 4, 8 and 16: the fourth stage is omitted.
    backbone=dict(
        type="TimmBackbone", name="resnet18.a1_in1k", out_indices=[1, 2, 3], in_channels=1
    ),
    neck=dict(
        type="TopDownNeck", in_channels=[64, 128, 256], out_channels=64, norm_cfg=dict(type="BN")
    ),
    bbox_head=dict(
        type="GPNHead",
        in_channels=64,
        feat_channels=64,
        norm_cfg=dict(type="BN"),
        prior=0.01,
        # One 12 px anchor per cell.
        anchor_generator=dict(
            type="AnchorGenerator", strides=[4], scales=[3], ratios=[1.0], center_offset=0.125
        ),
        bbox_coder=dict(type="ElongationCoder"),
        loss_cls=dict(type="SoftFocalLoss"),
        loss_bbox=dict(type="KLDivGaussianLoss", log1p=True, loss_weight=5.0),
    ),
    train_cfg=dict(assigner=dict(type="GaussianAssigner", spread=0.25, min_score=0.3)),
    test_cfg=dict(nms_pre=300, nms=dict(shape="ellipse", iou_threshold=0.1), max_per_img=100),
)
