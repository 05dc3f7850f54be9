# 6,000 steps, regardless of the dataset size. The cosine follows max_epochs and epoch_steps.
train_cfg = dict(type="ScheduleLoop", max_epochs=12, epoch_steps=500, val_interval=6)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.05, end=200),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=8)
