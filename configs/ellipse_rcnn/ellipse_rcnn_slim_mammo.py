# The two-view model for ten minutes on a CPU, from random weights. It links findings across the
# views, and learns their malignancy where the table has a pathology.
_base_ = [
    "../_base_/models/ellipse_rcnn_two_view.py",
    "../_base_/datasets/breasts_416.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    backbone=dict(widths=[32, 64, 96, 128, 128], blocks=[1, 1, 2, 1, 1]),
    neck=dict(in_channels=[64, 96, 128, 128]),
    bbox_head=dict(anchor_generator=dict(scales=[1.75, 3.2, 6, 12])),
    roi_head=dict(relation=dict(depth_unit=11), malignancy_weight=0.3),
    test_cfg=dict(
        nms=dict(iou_threshold=0.1),
        # min_chance: the minimum probability of a link.
        matching=dict(depth_scale=14, size_scale=0.17, weight=6, min_chance=0.25),
    ),
)
train_cfg = dict(max_epochs=10, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=4e-3, weight_decay=0.2))
auto_scale_lr = dict(base_batch_size=4)
