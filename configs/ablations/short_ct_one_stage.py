# The first stage only, which also has no test-time flips.
_base_ = "short_ct.py"

del _base_.model.roi_head
model = dict(
    type="GPN",
    train_cfg=dict(_delete_=True, assigner=_base_.model.train_cfg.assigner),
    test_cfg=dict(_delete_=True, nms_pre=200, nms=_base_.model.test_cfg.nms, max_per_img=100),
)
