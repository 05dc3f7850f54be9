# Crops of five slices for training. Testing uses full scans or single images.
_base_ = "loaders.py"

train_pipeline = [
    dict(
        type="LoadRandomContext",
        offsets_mm=[-5, -2.5, 0, 2.5, 5],
        cache="memory",
        zoom=1.25,
        thick=0.15,  # probability of simulated thick slices
        cut=0.2,  # probability of a truncated volume
        alone=0.2,  # probability of a single slice with no neighbors
        coarse=0.125,  # probability of half resolution
    ),
    dict(type="LoadLesions"),
    dict(
        type="RandomResample",
        spacing_mm=0.7,
        skip_air=True,  # crop to the body
        crop=96,
        near_lesion=0.7,  # fraction of crops with a lesion or hard negative
        in_lung=0.85,  # fraction of the other crops that are centered on lung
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
    dict(type="LoadScan", offsets_mm=[-5, -2.5, 0, 2.5, 5], windows=[(-1000, 400)]),
    dict(type="Resample", spacing_mm=0.7, skip_air=True),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
