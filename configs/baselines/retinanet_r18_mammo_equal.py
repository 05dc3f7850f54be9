# Equal-time benchmark: the two channels and batch size of ellipse_rcnn_slim_mammo_256.
_base_ = [
    "../_base_/models/retinanet_r18.py",
    "../_base_/datasets/breasts_contrast.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(backbone=dict(in_channels=2))
optim_wrapper = dict(optimizer=dict(lr=7e-4))
train_cfg = dict(epoch_steps=250, val_interval=12)
auto_scale_lr = dict(base_batch_size=4)
