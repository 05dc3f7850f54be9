# The two-view model at 256 px, for lesions that fill much of the breast, as in contrast studies.
_base_ = [
    "../_base_/models/ellipse_rcnn_two_view.py",
    "../_base_/datasets/breasts_contrast.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=4e-3, weight_decay=0.2))
auto_scale_lr = dict(base_batch_size=4)
