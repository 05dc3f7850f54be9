_base_ = [
    "../_base_/models/faster_rcnn_r18.py",
    "../_base_/datasets/breasts_small.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

train_dataloader = dict(batch_size=2)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
train_cfg = dict(epoch_steps=250)
auto_scale_lr = dict(base_batch_size=2)
