# MMDetection's SSD on the backbone and input of cvr_rcnn_r18_cbis: one model for all views.
_base_ = "cvr_rcnn_r18_cbis.py"

model = dict(
    _delete_=True,
    type="SingleViewDetector",
    amp=True,
    data_preprocessor=_base_.model.data_preprocessor,
    detector=dict(
        type="SingleStageDetector",
        backbone=_base_.model.backbone,
        bbox_head=dict(
            type="SSDHead",
            num_classes=1,
            in_channels=[128, 256],
            anchor_generator=dict(
                type="SSDAnchorGenerator",
                scale_major=False,
                strides=[8, 16],
                ratios=[[2]] * 2,
                min_sizes=[10, 24],
                max_sizes=[24, 64],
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
