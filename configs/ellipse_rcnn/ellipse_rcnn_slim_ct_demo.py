# The slim model on three slices of the demo's phantoms.
_base_ = "ellipse_rcnn_slim_ct.py"

preprocessing = dict(offsets_mm=[-2.5, 0, 2.5], spacing_mm=1.25)
train_cfg = dict(minutes=0.6)
