# Another backbone and three times as many samples as the plan for deeplesion8 uses in ten minutes.
_base_ = "../ellipse_rcnn/ellipse_rcnn_r18_ct.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(name="convnext_atto.d2_in1k", out_indices=[1, 2, 3], drop_path=0.1),
    neck=dict(in_channels=[80, 160, 320]),
)
preprocessing = dict(spacing_mm=1.0, windows=[(0, 255), (0, 110)])
train_dataloader = dict(batch_size=16)
train_cfg = dict(max_epochs=12, val_interval=12)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.1))
auto_scale_lr = dict(base_batch_size=16)
