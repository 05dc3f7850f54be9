# DCT initialization of the first layer (waves).
_base_ = "short_ct.py"

model = dict(backbone=dict(waves=True))
