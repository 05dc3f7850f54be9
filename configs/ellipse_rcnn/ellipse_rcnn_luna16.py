# All of LUNA16 on four GPUs, one fold at a time: wider, with seven slices, for 100,000 steps.
_base_ = "ellipse_rcnn_slim_scan.py"

preprocessing = dict(offsets_mm=[-6, -4, -2, 0, 2, 4, 6], crop=128)
model = dict(
    backbone=dict(widths=[64, 128, 192], blocks=[2, 3, 3]),
    neck=dict(in_channels=[128, 192], out_channels=128),
    bbox_head=dict(in_channels=128, feat_channels=128),
    roi_head=dict(convs=[(64, 1), (64, 2), (64, 1), (128, 2), (128, 1), (128, 2)], features=256),
    # unsure_seeds: the number of low-score candidates that the second pass refines.
    scan=dict(step_mm=1.5, min_score=0.03, unsure_seeds=300),
    train_cfg=dict(nms_pre=16, proposals=8),
    test_cfg=dict(flips=["horizontal", "vertical", "diagonal"]),
)
# All scans are complete, so lower the truncation (cut) and single-slice (alone) probabilities.
train_pipeline = [
    dict(step, cache=None, cut=0.05, alone=0.05) if step["type"] == "LoadRandomContext" else step
    for step in _base_.train_pipeline
]
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))
train_cfg = dict(max_epochs=50, epoch_steps=2000, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
auto_scale_lr = dict(base_batch_size=128)
