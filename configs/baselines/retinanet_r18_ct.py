_base_ = [
    "../_base_/models/retinanet_r18.py",
    "../_base_/datasets/ct_crops.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

preprocessing = dict(crop=96)
train_dataloader = dict(batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
train_cfg = dict(epoch_steps=250)
