# Lesions outside the lungs. Location distinguishes them from organs, so this model starts from
# ImageNet weights, has a larger receptive field than the slim one, and pools RoIs from features.
_base_ = "ellipse_rcnn_slim_ct.py"

model = dict(
    backbone=dict(_delete_=True, type="TimmBackbone", name="resnet18.tv_in1k", out_indices=[2, 3]),
    neck=dict(in_channels=[128, 256], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[0.9, 2, 4.2])),
    roi_head=dict(
        from_pixels=False,
        in_channels=64,
        pool=dict(size=5, context=1.25, margin=4),
        convs=[],
        jittered=4,  # jittered ground-truth RoIs per image
        loss_bbox=dict(loss_weight=3.0),
    ),
    train_cfg=dict(
        assigner=dict(size_sigma=0.6, max_positives=48), nms_pre=32, proposals=12, size_ratio=1.6
    ),
    test_cfg=dict(
        nms_pre=96,
        proposals=32,
        reach=0.7,  # proposal merge radius, in semi-axes
        size_ratio=1.4,
        flips=["horizontal"],
        nms=dict(iou_threshold=0.3),
    ),
)
preprocessing = dict(spacing_mm=1.1, windows=[(-160, 240)], rotate=30)
train_dataloader = dict(batch_size=12)
optim_wrapper = dict(optimizer=dict(lr=1.2e-3))
auto_scale_lr = dict(base_batch_size=12)
