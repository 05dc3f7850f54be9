# Single-view inference. Test a model of the base config with it to measure the second view's gain.
_base_ = "../ellipse_rcnn/ellipse_rcnn_slim_mammo.py"

test_dataloader = dict(dataset=dict(paired=False))
