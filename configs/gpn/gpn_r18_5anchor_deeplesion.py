# The paper's head, targets, loss and NMS on ResNet-18, so that a CPU can train all its table rows.
_base_ = [
    "../_base_/models/gpn_vgg16.py",
    "../_base_/datasets/deeplesion_crops.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    data_preprocessor=dict(std=57, pad_size_divisor=16),
    backbone=dict(name="resnet18.tv_in1k", out_indices=[2, 3], in_channels=1, keep_pools=None),
    neck=dict(
        type="TopDownNeck", in_channels=[128, 256], out_channels=64, norm_cfg=dict(type="BN")
    ),
    # At 1.2 mm per pixel, these anchors have the paper's sizes in millimeters.
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        anchor_generator=dict(scales=[4 / 3, 2, 8 / 3, 4, 8]),
        loss_cls=dict(loss_weight=16.0),
    ),
    # In this short schedule, 32 anchors per image would give too few negatives. The weight above
    # keeps the additional negatives from diluting the positives in the mean loss.
    train_cfg=dict(sampler=dict(num=256)),
    test_cfg=dict(nms_pre=1000, max_per_img=100, raw_angles=True),
)
train_cfg = dict(max_epochs=4, epoch_steps=225, val_interval=4)
optim_wrapper = dict(optimizer=dict(lr=1.2e-3))
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.05, end=40),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=12)
