# The CT model for a CPU or a small dataset. It trains from random weights in minutes.
_base_ = [
    "../_base_/models/ellipse_rcnn_slim.py",
    "../_base_/datasets/ct_crops.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]
