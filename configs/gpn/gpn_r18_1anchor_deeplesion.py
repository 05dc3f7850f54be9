_base_ = "gpn_r18_5anchor_deeplesion.py"

model = dict(bbox_head=dict(anchor_generator=dict(scales=[4 / 3])))
