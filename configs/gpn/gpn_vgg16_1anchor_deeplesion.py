_base_ = "gpn_vgg16_5anchor_deeplesion.py"

model = dict(bbox_head=dict(anchor_generator=dict(scales=[2])))
