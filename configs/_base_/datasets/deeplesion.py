# The GPN paper's input: three slices 2 mm apart, one wide window, 0.8 mm pixels, no augmentation.
_base_ = "loaders.py"

train_pipeline = [
    dict(type="LoadCT", offsets_mm=[-2, 0, 2]),
    dict(type="LoadLesions"),
    dict(type="Resample", spacing_mm=0.8, max_size=512),
    dict(type="HUWindow", windows=[(-1024, 3071)]),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadCT", offsets_mm=[-2, 0, 2]),
    dict(type="Resample", spacing_mm=0.8, max_size=512),
    dict(type="HUWindow", windows=[(-1024, 3071)]),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
