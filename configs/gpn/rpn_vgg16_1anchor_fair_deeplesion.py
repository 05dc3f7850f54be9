# Smooth L1 with a bounded angle, and with a weight that makes it about as large as KL.
_base_ = "rpn_vgg16_1anchor_deeplesion.py"

model = dict(
    bbox_head=dict(bbox_coder=dict(swap_axes=True), loss_bbox=dict(beta=0.11, loss_weight=3.0))
)
