# Common to all mammography datasets. An item is a breast, so batch_size counts breasts.
_base_ = "loaders.py"

train_dataloader = val_dataloader = test_dataloader = dict(
    collate_fn=dict(type="collate_breasts"), dataset=dict(type="TwoViewDataset")
)
val_evaluator = test_evaluator = [
    dict(type="FROCMetric", shape="box", iou=0.2),
    dict(type="FROCMetric", shape="box", iou=0.5, prefix="froc50"),
    dict(type="PrecisionRecallMetric", shape="box", iou=0.2),
]
