model = dict(
    type="GPN",
    # Values of 0 to 255, minus 50; padded with air to 512 x 512.
    data_preprocessor=dict(type="LesionPreprocessor", mean=50, std=1, pad_size_divisor=512),
    backbone=dict(
        type="TimmBackbone", name="vgg16.tv_in1k", out_indices=[4], in_channels=3, keep_pools=3
    ),
    bbox_head=dict(
        type="GPNHead",
        in_channels=512,
        feat_channels=512,
        # Squares of 16, 24, 32, 48 and 96 px.
        anchor_generator=dict(
            type="AnchorGenerator",
            strides=[8],
            scales=[2, 3, 4, 6, 12],
            ratios=[1.0],
            center_offset=0.5,
        ),
        bbox_coder=dict(type="TangentCoder"),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="KLDivGaussianLoss"),
    ),
    train_cfg=dict(
        assigner=dict(
            type="MaxIoUAssigner",
            pos_iou_thr=0.7,
            neg_iou_thr=0.3,
            # Must be > 0, or a lesion that overlaps no anchor would be assigned all anchors.
            min_pos_iou=1e-6,
            iou_calculator=dict(type="EllipseOverlaps2D", shape="box"),
        ),
        sampler=dict(type="RandomSampler", num=32, pos_fraction=0.5, add_gt_as_proposals=False),
    ),
    test_cfg=dict(nms_pre=6000, nms=dict(shape="box", iou_threshold=0.3), max_per_img=300),
)
