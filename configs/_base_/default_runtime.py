default_scope = "mmlesion"
runner_type = "LesionRunner"

default_hooks = dict(
    param_scheduler=dict(type="ScheduleHook"),
    checkpoint=dict(type="LesionCheckpointHook", interval=1, save_best="froc/mean"),
    progress=dict(type="ProgressHook"),
    logger=dict(type="LoggerHook", interval=50),
    # All ranks validate the batch-norm statistics that rank 0 saves.
    sync_buffers=dict(type="SyncBuffersHook"),
)
visualizer = dict(
    type="Visualizer",
    vis_backends=[dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")],
)
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=False)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
randomness = dict(seed=0)

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

load_from = None
resume = False
