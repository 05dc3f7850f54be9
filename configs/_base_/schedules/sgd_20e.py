train_cfg = dict(type="ScheduleLoop", max_epochs=20, val_interval=1, compile_backbone=True)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.001, momentum=0.9, weight_decay=5e-4, fused=True),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[10], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=2)
