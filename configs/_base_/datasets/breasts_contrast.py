# As breasts_small.py, with a second channel of local contrast.
_base_ = "breasts_small.py"

train_pipeline, test_pipeline = (
    [*steps, dict(type="AddLocalContrast", sigma=16), packing]
    for *steps, packing in (_base_.train_pipeline, _base_.test_pipeline)
)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
