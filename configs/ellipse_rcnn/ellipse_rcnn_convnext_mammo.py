# The pretrained model breast-mass: the two-view model on the smallest ImageNet-pretrained ConvNeXt.
_base_ = "ellipse_rcnn_slim_mammo.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="convnext_atto.d2_in1k",
        in_channels=2,
        out_indices=[1, 2, 3],
        drop_path=0.1,
    ),
    neck=dict(in_channels=[80, 160, 320]),
)
train_cfg = dict(max_epochs=12, val_interval=12)
optim_wrapper = dict(optimizer=dict(lr=5e-4, weight_decay=0.1))
