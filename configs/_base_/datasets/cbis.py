# The CVR-RCNN paper's input: 1024 px, values of 0 to 255, affine augmentation, one breast per GPU.
_base_ = "breasts.py"

train_pipeline = [
    dict(type="LoadLesions", shape="box"),
    dict(type="LoadMammogram", size=1024),
    dict(type="RandomBreastAffine", zoom=1.1, rotate=10, shift=32),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=1, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadMammogram", size=1024),
    dict(type="LoadLesions", shape="box"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
