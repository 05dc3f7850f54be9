# Iterative refinement: the second stage runs again on its own ellipses.
_base_ = "short_mammo.py"

model = dict(test_cfg=dict(rounds=2))
