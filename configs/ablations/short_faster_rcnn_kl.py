# The KL loss on axis-aligned boxes (Eq. 14 of the GPN paper), in both stages of Faster R-CNN.
_base_ = "short_faster_rcnn.py"

kl_loss = dict(_delete_=True, type="KLDivGaussianLoss", log1p=True)
model = dict(rpn_head=dict(loss_bbox=kl_loss), roi_head=dict(bbox_head=dict(loss_bbox=kl_loss)))
del kl_loss
