_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_ct.py"
preprocessing = dict(crop=48)
model = dict(
    amp=False,
    backbone=dict(widths=[8, 16, 16], blocks=[0, 0, 0]),
    neck=dict(in_channels=[16, 16], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(convs=[(8, 2), (8, 2)], features=16),
)
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=2, epoch_steps=50, val_interval=1)
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
