# AdamW instead of Muon, at the learning rate of the schedule adamw_cosine.
_base_ = "short_ct.py"

optim_wrapper = dict(optimizer=dict(type="AdamW", lr=2e-3))
