# A random first layer instead of DCT initialization (waves).
_base_ = "short_mammo.py"

model = dict(backbone=dict(waves=False))
