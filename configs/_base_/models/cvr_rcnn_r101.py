model = dict(
    type="TwoViewRelationRCNN",
    data_preprocessor=dict(type="LesionPreprocessor", mean=114, std=57, pad_size_divisor=32),
    # Pre-activation ResNet-101, with its last stage dilated to keep the stride at 16.
    backbone=dict(
        type="TimmBackbone",
        name="resnetv2_101.a1h_in1k",
        out_indices=[4],
        in_channels=1,
        output_stride=16,
        norm_eval=True,
    ),
    neck=dict(type="ChannelMapper", in_channels=[2048], out_channels=256, kernel_size=1),
    rpn_head=dict(
        type="RPNHead",
        in_channels=256,
        feat_channels=512,
        anchor_generator=dict(
            type="AnchorGenerator", strides=[16], scales=[2, 4, 8, 16], ratios=[0.5, 1.0, 2.0]
        ),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9),
    ),
    roi_head=dict(
        type="RelationRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=2),
            out_channels=256,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            type="RelationBBoxHead",
            in_channels=256,
            num_shared_fcs=1,
            num_cls_fcs=1,
            num_reg_fcs=1,
            fc_out_channels=1024,
            num_classes=1,
            loss_bbox=dict(type="SmoothL1Loss", beta=1.0),
        ),
        relation=dict(type="CrossViewRelation", blocks=3, key_size=64),
        keys=64,  # number of attention keys: the other view's top proposals
        loss_weights=[1, 2, 1, 2],
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(
                type="LesionMaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.01
            ),
            sampler=dict(
                type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(
            nms_pre=6000, max_per_img=2000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(
            assigner=dict(
                type="LesionMaxIoUAssigner",
                pos_iou_thr=0.5,
                neg_iou_thr=0.5,
                match_low_quality=False,
            ),
            sampler=dict(type="RandomSampler", num=128, pos_fraction=0.25),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=6000, max_per_img=300, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(nms=dict(type="nms", iou_threshold=0.3), max_per_img=100),
    ),
)
