# No test-time augmentation.
_base_ = "short_ct.py"

model = dict(test_cfg=dict(flips=[]))
