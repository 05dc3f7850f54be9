# MMDetection's Faster R-CNN, with small anchors, a narrow FPN and few RoIs, for a CPU.
_base_ = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="resnet18.tv_in1k",
        out_indices=[1, 2, 3],
        in_channels=1,
    ),
    neck=dict(in_channels=[64, 128, 256], out_channels=64, num_outs=3),
    rpn_head=dict(
        in_channels=64, feat_channels=64, anchor_generator=dict(scales=[3], strides=[4, 8, 16])
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            out_channels=64, featmap_strides=[4, 8, 16], roi_layer=dict(sampling_ratio=1)
        ),
        bbox_head=dict(in_channels=64, fc_out_channels=256),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=300, max_per_img=100), rcnn=dict(sampler=dict(num=32))
    ),
    # FROC needs the low scores too.
    test_cfg=dict(
        rpn=dict(nms_pre=300, max_per_img=100), rcnn=dict(score_thr=0, nms=dict(iou_threshold=0.1))
    ),
)
