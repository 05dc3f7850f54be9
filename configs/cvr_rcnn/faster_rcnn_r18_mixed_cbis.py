# CVR-RCNN's branch as MMDetection's own Faster R-CNN: one model for all views.
_base_ = "cvr_rcnn_r18_cbis.py"

model = dict(
    _delete_=True,
    type="SingleViewDetector",
    amp=True,
    data_preprocessor=_base_.model.data_preprocessor,
    detector=dict(
        type="FasterRCNN",
        backbone=_base_.model.backbone,
        neck=_base_.model.neck,
        rpn_head=_base_.model.rpn_head,
        roi_head=dict(
            type="StandardRoIHead",
            bbox_roi_extractor=_base_.model.roi_head.bbox_roi_extractor,
            bbox_head=dict(
                _base_.model.roi_head.bbox_head,
                type="ConvFCBBoxHead",
                # Eq. 6 sums over two views, with the weights 1 and 2 each.
                loss_cls=dict(type="CrossEntropyLoss", loss_weight=2.0),
                loss_bbox=dict(type="SmoothL1Loss", beta=1.0, loss_weight=4.0),
            ),
        ),
        train_cfg=_base_.model.train_cfg,
        test_cfg=dict(_base_.model.test_cfg, rcnn=dict(_base_.model.test_cfg.rcnn, score_thr=-1)),
    ),
)
