# The paper's detector with fewer channels and RoIs, so that a CPU can train all its table rows.
_base_ = [
    "../_base_/models/cvr_rcnn_r101.py",
    "../_base_/datasets/breasts_small.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

proposals = dict(nms_pre=300, max_per_img=64)
model = dict(
    backbone=dict(name="resnet18.tv_in1k", out_indices=[2, 3], output_stride=None, norm_eval=False),
    neck=dict(_delete_=True, type="TopDownNeck", in_channels=[128, 256], out_channels=64),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        anchor_generator=dict(strides=[8], scales=[1.5, 3, 6], ratios=[1.0]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=1), out_channels=64, featmap_strides=[8]
        ),
        bbox_head=dict(in_channels=64, roi_feat_size=5, fc_out_channels=128),
        relation=dict(key_size=32),
        keys=16,  # number of attention keys: the other view's top proposals
    ),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(sampler=dict(num=32))),
    test_cfg=dict(rpn=proposals, rcnn=dict(nms=dict(iou_threshold=0.1))),
)
del proposals

train_dataloader = dict(batch_size=2)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
train_cfg = dict(max_epochs=4, epoch_steps=250, val_interval=4)
auto_scale_lr = dict(base_batch_size=2)
