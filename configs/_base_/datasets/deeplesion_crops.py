# For the GPN paper's table on a CPU: crops of the key slice, whose lesions have the grown axes that
# the paper's protocol scores against.
_base_ = "loaders.py"

train_pipeline = [
    dict(type="LoadCT", offsets_mm=[0], cache="memory"),
    dict(type="LoadLesions", shape="grown"),
    dict(
        type="RandomResample",
        spacing_mm=1.2,
        crop=128,
        near_lesion=0.85,  # fraction of crops with a lesion or hard negative
        rotate=20,
        mirror=0.5,  # horizontal flip probability
        zoom=1.2,
    ),
    dict(type="HUWindow", windows=[(0, 255)]),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=12, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadCT", offsets_mm=[0]),
    dict(type="Resample", spacing_mm=1.2),
    dict(type="HUWindow", windows=[(0, 255)]),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_evaluator = test_evaluator = [dict(type="FROCMetric", protocol="gpn")]
