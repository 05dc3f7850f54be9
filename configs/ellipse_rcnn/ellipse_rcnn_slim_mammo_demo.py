# The slim model on the demo's phantoms.
_base_ = "ellipse_rcnn_slim_mammo_256.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=16),
    backbone=dict(widths=[32, 48, 64], blocks=[0, 1, 1], out_indices=[1, 2]),
    neck=dict(in_channels=[48, 64]),
    bbox_head=dict(anchor_generator=dict(scales=[2]), prior=0.01),
    # Only the second stage uses the other view, so the first-stage weight (proposal_share) is low.
    test_cfg=dict(reach=1, proposal_share=0.1, nms=dict(iou_threshold=0.3)),
)
train_cfg = dict(minutes=1.2, epoch_steps=100)

preprocessing = dict(size=160)
# Mild augmentation, as the distance from the nipple distinguishes a phantom's mass from a decoy.
edits = dict(
    RandomBreastAffine=dict(type="RandomBreastAffine", zoom=1.15, shear=0.2, flip=0.5, shift=4),
    AddLocalContrast=dict(type="AddLocalContrast", sigma=16),  # not scaled with the size
)
train_pipeline = [edits.get(step["type"], step) for step in _base_.train_pipeline]
del edits
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
