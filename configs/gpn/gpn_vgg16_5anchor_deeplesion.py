_base_ = [
    "../_base_/models/gpn_vgg16.py",
    "../_base_/datasets/deeplesion.py",
    "../_base_/schedules/sgd_20e.py",
    "../_base_/default_runtime.py",
]
