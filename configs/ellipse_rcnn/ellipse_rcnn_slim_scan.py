# Nodules in full chest scans. It trains from random weights on a CPU, or from lung-nodule.
_base_ = [
    "../_base_/models/ellipse_rcnn_slim.py",
    "../_base_/datasets/scans.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    type="ScanEllipseRCNN",
    backbone=dict(in_channels=5, waves=True),  # DCT initialization
    roi_head=dict(in_channels=5, pool=dict(size=32, margin=9)),
    # The second pass refines candidates that score at least sure_score (the high-score threshold),
    # and the top unsure_seeds of the rest. coarse_from: minimum long axis at half resolution (px).
    scan=dict(step_mm=2.5, min_score=0.1, sure_score=0.4, unsure_seeds=30, coarse_from=28),
    train_cfg=dict(proposals=5),
)
train_cfg = dict(max_epochs=8, val_interval=8)
