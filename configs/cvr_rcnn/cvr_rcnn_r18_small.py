# The paper's detector and relation module, scaled down for a CPU, on a pretrained ResNet-18.
_base_ = [
    "../_base_/models/cvr_rcnn_r18.py",
    "../_base_/datasets/breasts_small.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=1e-3))
auto_scale_lr = dict(base_batch_size=4)
train_pipeline = [
    dict(step, shape="box") if step["type"] == "LoadLesions" else step
    for step in _base_.train_pipeline
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
