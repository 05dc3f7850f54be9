# Common to all datasets. `--data` sets `data`; other files in this directory set the pipelines.
train_dataloader = dict(
    num_workers="auto",
    sampler=dict(type="StreamSampler"),
    collate_fn=dict(type="collate_lesions"),
    dataset=dict(type="LesionDataset", data=None, split="train"),
)
# Batch size 1, so that no result depends on the other items in its batch.
val_dataloader = dict(
    batch_size=1,
    num_workers="auto",
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="LesionDataset", data=None, split="val", test_mode=True),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], split="test"))

val_evaluator = [dict(type="FROCMetric", shape="ellipse", iou=0.5), dict(type="EllipseIoUMetric")]
test_evaluator = val_evaluator
