# Masses at about 0.6 mm per pixel, with film-to-digital grayscale augmentation and local contrast.
_base_ = "breasts.py"

train_pipeline = [
    dict(type="LoadLesions", shape="boxed"),
    dict(type="LoadMammogram", size=416, cache="memory"),
    dict(
        type="RandomBreastAffine",
        zoom=1.35,
        stretch=1.25,  # maximum aspect ratio factor
        rotate=30,
        shear=0.2,
        flip=0.5,
        shift=16,
    ),
    dict(type="RandomProcessing", chance=0.3, equalise=0.7, sharpen=1.5),  # chance: probability
    dict(type="RandomGamma", gamma=1.8, gain=1.25),
    dict(type="AddLocalContrast", sigma=16),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
test_pipeline = [
    dict(type="LoadMammogram", size=416),
    dict(type="LoadLesions", shape="boxed"),
    dict(type="AddLocalContrast", sigma=16),
    dict(type="PackLesionInputs"),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
