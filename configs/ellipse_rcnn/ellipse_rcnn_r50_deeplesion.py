# For all of DeepLesion on a GPU: an FPN, three windows, and seven slices fused as features.
_base_ = [
    "../_base_/models/ellipse_rcnn_slim.py",
    "../_base_/datasets/deeplesion_context.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(
        _delete_=True, type="TimmBackbone", name="resnet50.a1_in1k", out_indices=[1, 2, 3, 4]
    ),
    neck=dict(in_channels=[256, 512, 1024, 2048], out_channels=128),
    fusion=dict(type="SliceFusion", slices=7, channels=128, norm_cfg=dict(type="BN")),
    bbox_head=dict(
        in_channels=128,
        feat_channels=128,
        stacked_convs=2,
        anchor_generator=dict(strides=[4], scales=[6], center_offset=0.125),
    ),
    roi_head=dict(
        from_pixels=False,
        in_channels=128,
        pool=dict(size=12, context=1.5, margin=8),
        convs=[(128, 1), (128, 2), (128, 1)],
        features=512,
        jittered=8,  # jittered ground-truth RoIs per image
    ),
    train_cfg=dict(assigner=dict(min_sigma=2, max_positives=128), nms_pre=64, proposals=24),
    test_cfg=dict(nms_pre=200, proposals=64, flips=["horizontal"], box_padding=5),
)

train_cfg = dict(max_epochs=24, epoch_steps=None, val_interval=4, compile_backbone=True)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
auto_scale_lr = dict(base_batch_size=8)
