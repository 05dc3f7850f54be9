# Small images and strong augmentation, for minutes of training on few patients.
_base_ = "breasts.py"

train_pipeline = [
    dict(type="LoadLesions", shape="boxed"),
    dict(type="LoadMammogram", size=256, cache="memory"),
    dict(
        type="RandomBreastAffine",
        zoom=1.6,
        stretch=1.5,  # maximum aspect ratio factor
        rotate=30,
        shear=0.2,
        flip=0.5,
        shift=16,
    ),
    dict(type="RandomGamma", gamma=1.8, gain=1.25),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadMammogram", size=256),
    dict(type="LoadLesions", shape="boxed"),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
