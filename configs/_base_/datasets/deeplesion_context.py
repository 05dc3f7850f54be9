# Seven slices without interpolation (blend=False), each in a soft-tissue, a lung and a bone window.
_base_ = "loaders.py"

train_pipeline = [
    dict(type="LoadCT", offsets_mm=[-7.5, -5, -2.5, 0, 2.5, 5, 7.5], blend=False),
    dict(type="LoadLesions"),
    dict(
        type="RandomResample",
        spacing_mm=0.8,
        max_size=768,
        skip_air=True,  # crop to the body
        crop=256,
        rotate=20,
        zoom=1.25,
        mirror=0.5,  # horizontal flip probability
    ),
    dict(type="HUWindow", windows=[(-174, 274), (-1493, 484), (-534, 1425)]),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadCT", offsets_mm=[-7.5, -5, -2.5, 0, 2.5, 5, 7.5], blend=False),
    dict(type="Resample", spacing_mm=0.8, max_size=768),
    dict(type="HUWindow", windows=[(-174, 274), (-1493, 484), (-534, 1425)]),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
