# The pretrained model lung-nodule: a second, longer run with the first one's hard negatives.
_base_ = "ellipse_rcnn_slim_scan.py"

train_cfg = dict(max_epochs=36, val_interval=36)
optim_wrapper = dict(optimizer=dict(lr=5e-3))
