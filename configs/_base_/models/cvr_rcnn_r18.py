model = dict(
    type="TwoViewRelationRCNN",
    data_preprocessor=dict(type="LesionPreprocessor", mean=114, std=57, pad_size_divisor=32),
    backbone=dict(
        type="TimmBackbone", name="resnet18.a1_in1k", out_indices=[2, 3, 4], in_channels=1
    ),
    neck=dict(
        type="TopDownNeck", in_channels=[128, 256, 512], out_channels=96, norm_cfg=dict(type="BN")
    ),
    # The Gaussian head's proposals are accurate, so the second stage needs few RoIs.
    rpn_head=dict(
        type="GPNHead",
        in_channels=96,
        feat_channels=96,
        norm_cfg=dict(type="BN"),
        prior=0.01,
        anchor_generator=dict(
            type="AnchorGenerator", strides=[8], scales=[5], ratios=[1.0], center_offset=0.0625
        ),
        bbox_coder=dict(type="ElongationCoder"),
        loss_cls=dict(type="SoftFocalLoss"),
        loss_bbox=dict(type="KLDivGaussianLoss", log1p=True, loss_weight=2.0),
    ),
    roi_head=dict(
        type="RelationRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=4, sampling_ratio=2),
            out_channels=96,
            featmap_strides=[8],
        ),
        bbox_head=dict(
            type="RelationBBoxHead",
            in_channels=96,
            roi_feat_size=4,
            num_shared_fcs=1,
            num_cls_fcs=1,
            num_reg_fcs=1,
            fc_out_channels=128,
            num_classes=1,
            loss_bbox=dict(type="SmoothL1Loss", beta=1.0),
        ),
        relation=dict(type="CrossViewRelation", blocks=3, key_size=32, frequency=2),
        keys=8,  # number of attention keys: the other view's top proposals
        loss_weights=[1, 2, 1, 2],
        proposal_share=0.25,  # weight of the first-stage score
    ),
    train_cfg=dict(
        # spread: the Gaussian's standard deviation, as a fraction of each semi-axis.
        rpn=dict(assigner=dict(type="GaussianAssigner", spread=0.3, min_sigma=4)),
        rcnn=dict(
            assigner=dict(
                type="LesionMaxIoUAssigner",
                pos_iou_thr=0.4,
                neg_iou_thr=0.4,
                match_low_quality=False,
            ),
            sampler=dict(type="RandomSampler", num=32, pos_fraction=0.5),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=200, nms=dict(shape="box", iou_threshold=0.5), max_per_img=24),
        rcnn=dict(nms=dict(type="nms", iou_threshold=0.4), max_per_img=100),
    ),
)
