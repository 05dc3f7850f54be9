_base_ = "gpn_r18_1anchor_deeplesion.py"

model = dict(bbox_head=dict(loss_bbox=dict(type="SmoothL1Loss", beta=1.0)))
