_base_ = "faster_rcnn_r101_mixed_cbis.py"

model = dict(per_view=True)
