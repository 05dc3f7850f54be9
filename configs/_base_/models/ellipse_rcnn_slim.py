# A lightweight first stage on the full image, then a second on image crops around a few proposals.
model = dict(
    type="EllipseRCNN",
    data_preprocessor=dict(type="LesionPreprocessor", mean=114, std=57, pad_size_divisor=16),
    # Strides 4, 8 and 16. waves: DCT initialization of the first layer.
    backbone=dict(
        type="SlimResNet", widths=[32, 64, 96], blocks=[1, 1, 1], out_indices=[1, 2], waves=False
    ),
    neck=dict(type="TopDownNeck", in_channels=[64, 96], out_channels=48, norm_cfg=dict(type="BN")),
    bbox_head=dict(
        type="GPNHead",
        in_channels=48,
        feat_channels=48,
        norm_cfg=dict(type="BN"),
        prior=0.01,
        # One 12 px anchor per cell.
        anchor_generator=dict(
            type="AnchorGenerator", strides=[8], scales=[1.5], ratios=[1.0], center_offset=0.5
        ),
        bbox_coder=dict(type="ElongationCoder"),
        loss_cls=dict(type="SoftFocalLoss"),
        loss_bbox=dict(type="KLDivGaussianLoss", log1p=True, loss_weight=1.0),
    ),
    roi_head=dict(
        type="EllipseRoIHead",
        from_pixels=True,  # pool RoIs from the image, not from a feature map
        in_channels=1,
        pool=dict(size=24, context=1.4, margin=6),
        convs=[(32, 2), (32, 1), (64, 2), (64, 1), (64, 2)],
        features=128,
        jittered=2,  # jittered ground-truth RoIs per image
        quality=(0.2, 0.8),  # IoU range over which the target score rises from 0 to 1
        loss_cls=dict(type="SoftFocalLoss", beta=0, loss_weight=2.0),
        loss_bbox=dict(type="KLDivGaussianLoss", log1p=True, loss_weight=5.0),
    ),
    train_cfg=dict(
        assigner=dict(
            # spread: the Gaussian's standard deviation, as a fraction of each semi-axis.
            type="GaussianAssigner",
            spread=0.3,
            min_sigma=3,
            min_score=0.3,
            max_positives=16,
        ),
        nms_pre=8,
        reach=1,  # proposal merge radius, in semi-axes
        proposals=4,
    ),
    test_cfg=dict(
        nms_pre=36,
        reach=1,  # proposal merge radius, in semi-axes
        proposals=12,
        flips=["diagonal"],
        proposal_share=0.62,  # weight of the first-stage score
        nms=dict(shape="ellipse", iou_threshold=0.1),
        max_per_img=100,
    ),
)
