# MMDetection's SSD on CVR-RCNN's backbone and input: one model for all views.
_base_ = "cvr_rcnn_r101_cbis.py"

model = dict(
    _delete_=True,
    type="SingleViewDetector",
    data_preprocessor=_base_.model.data_preprocessor,
    detector=dict(
        type="SingleStageDetector",
        backbone=dict(_base_.model.backbone, out_indices=[2, 3, 4], output_stride=32),
        neck=dict(
            type="SSDNeck",
            in_channels=[512, 1024, 2048],
            out_channels=[512, 1024, 2048, 512, 256],
            level_strides=[2, 2],
            level_paddings=[1, 1],
            l2_norm_scale=None,
        ),
        bbox_head=dict(
            type="SSDHead",
            num_classes=1,
            in_channels=[512, 1024, 2048, 512, 256],
            anchor_generator=dict(
                type="SSDAnchorGenerator",
                scale_major=False,
                strides=[8, 16, 32, 64, 128],
                ratios=[[2]] * 5,
                min_sizes=[20, 40, 80, 160, 320],
                max_sizes=[40, 80, 160, 320, 640],
            ),
            bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        ),
        train_cfg=dict(
            assigner=dict(
                type="LesionMaxIoUAssigner",
                pos_iou_thr=0.5,
                neg_iou_thr=0.5,
                min_pos_iou=0.01,
                gt_max_assign_all=False,
            ),
            sampler=dict(type="PseudoSampler"),
            smoothl1_beta=1.0,
            neg_pos_ratio=3,
            allowed_border=-1,
            pos_weight=-1,
        ),
        test_cfg=dict(_base_.model.test_cfg.rcnn, nms_pre=1000, min_bbox_size=0, score_thr=-1),
    ),
)
