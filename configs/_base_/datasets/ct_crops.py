# Small, randomly rotated crops: a batch has many lesions and little air. Testing uses full slices.
_base_ = "loaders.py"

train_pipeline = [
    dict(type="LoadCT", offsets_mm=[0], cache="memory"),
    dict(type="LoadLesions"),
    dict(
        type="RandomResample",
        spacing_mm=0.7,
        skip_air=True,  # crop to the body
        crop=128,
        near_lesion=0.75,  # fraction of crops with a lesion or hard negative
        rotate=180,
        mirror=0.5,  # horizontal flip probability
        zoom=1.35,
        stretch=1.25,  # maximum aspect ratio factor
    ),
    dict(type="HUWindow", windows=[(-1000, 400)]),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=16, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadCT", offsets_mm=[0]),
    dict(type="Resample", spacing_mm=0.7, skip_air=True),
    dict(type="HUWindow", windows=[(-1000, 400)]),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
