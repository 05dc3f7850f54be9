# Equal-time benchmark: the crops and batch size of ellipse_rcnn_slim_ct.
_base_ = "faster_rcnn_r18_ct.py"

preprocessing = dict(crop=128)
train_dataloader = dict(batch_size=16)
optim_wrapper = dict(optimizer=dict(lr=7e-4))
train_cfg = dict(val_interval=12)
auto_scale_lr = dict(base_batch_size=16)
