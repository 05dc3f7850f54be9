# Faster R-CNN with its L1 losses, for 1,000 steps.
_base_ = "../baselines/faster_rcnn_r18_ct.py"

train_cfg = dict(max_epochs=4, val_interval=4)
