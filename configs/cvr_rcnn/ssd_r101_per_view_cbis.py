_base_ = "ssd_r101_mixed_cbis.py"

model = dict(per_view=True)
