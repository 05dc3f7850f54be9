# The paper's one-stage detector, scaled down for a CPU, on a pretrained ResNet-18.
_base_ = [
    "../_base_/models/gpn_r18.py",
    "../_base_/datasets/ct_crops.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

train_dataloader = dict(batch_size=8)
preprocessing = dict(crop=96)
