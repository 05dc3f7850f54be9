_base_ = "cvr_rcnn_r101_cbis.py"

model = dict(roi_head=dict(relation=dict(blocks=1)))
