# Iterative refinement: the second stage runs again on its own ellipses.
_base_ = "short_ct.py"

model = dict(test_cfg=dict(rounds=2))
