# No geometric matching: the views interact and are linked only through the learned attention.
_base_ = "../ellipse_rcnn/ellipse_rcnn_slim_mammo.py"

model = dict(test_cfg=dict(matching=None))
