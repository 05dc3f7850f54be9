# The base of the two-view ablations: a third of the schedule, so that three seeds are affordable.
_base_ = "../ellipse_rcnn/ellipse_rcnn_slim_mammo_256.py"

model = dict(test_cfg=dict(rounds=1))
train_cfg = dict(max_epochs=4)
