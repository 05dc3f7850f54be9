_base_ = [
    "../_base_/models/cvr_rcnn_r101.py",
    "../_base_/datasets/cbis.py",
    "../_base_/schedules/sgd_20e.py",
    "../_base_/default_runtime.py",
]

# A constant learning rate on four GPUs, one breast each. The best epoch replaces early stopping.
param_scheduler = []
auto_scale_lr = dict(base_batch_size=4)
