auto_scale_lr = dict(base_batch_size=4, enable=False)
default_hooks = dict(
    checkpoint=dict(
        interval=1, save_best='froc/mean', type='LesionCheckpointHook'),
    logger=dict(interval=50, type='LoggerHook'),
    param_scheduler=dict(type='ScheduleHook'),
    progress=dict(type='ProgressHook'),
    sync_buffers=dict(type='SyncBuffersHook'))
default_scope = 'mmlesion'
env_cfg = dict(mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
experiment_name = 'config_2'
load_from = None
log_processor = dict(by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    amp=False,
    backbone=dict(
        blocks=[
            0,
            0,
            0,
        ],
        in_channels=2,
        out_indices=[
            1,
            2,
        ],
        type='SlimResNet',
        widths=[
            8,
            8,
            8,
        ]),
    bbox_head=dict(
        anchor_generator=dict(
            center_offset=0.5,
            ratios=[
                1.0,
            ],
            scales=[
                2,
            ],
            strides=[
                8,
            ],
            type='AnchorGenerator'),
        bbox_coder=dict(type='ElongationCoder'),
        feat_channels=8,
        in_channels=8,
        loss_bbox=dict(log1p=True, loss_weight=2.0, type='KLDivGaussianLoss'),
        loss_cls=dict(type='SoftFocalLoss'),
        norm_cfg=dict(type='BN'),
        num_classes=1,
        prior=0.01,
        type='GPNHead'),
    data_preprocessor=dict(
        mean=114, pad_size_divisor=16, std=57, type='LesionPreprocessor'),
    neck=dict(
        in_channels=[
            8,
            8,
        ],
        norm_cfg=dict(type='BN'),
        out_channels=8,
        type='TopDownNeck'),
    roi_head=dict(
        convs=[],
        features=16,
        from_pixels=False,
        in_channels=8,
        jittered=4,
        loss_bbox=dict(log1p=True, loss_weight=2.0, type='KLDivGaussianLoss'),
        loss_cls=dict(beta=0, loss_weight=2.0, type='SoftFocalLoss'),
        pool=dict(context=1.25, margin=4, size=2),
        quality=(
            0.1,
            0.6,
        ),
        relation=dict(blocks=1, heads=4, keys=8),
        type='EllipseRoIHead'),
    test_cfg=dict(
        flips=[
            'vertical',
        ],
        max_per_img=4,
        nms=dict(iou_threshold=0.3, shape='box'),
        nms_pre=48,
        proposal_share=0.1,
        proposals=24,
        reach=1,
        rounds=2,
        size_ratio=1.4),
    train_cfg=dict(
        assigner=dict(
            max_positives=128,
            min_score=0.1,
            min_sigma=4,
            size_sigma=0.45,
            spread=0.33,
            type='GaussianAssigner'),
        nms_pre=48,
        proposals=16,
        reach=0.7,
        size_ratio=1.4),
    type='EllipseRCNN')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(
        betas=(
            0.9,
            0.99,
        ),
        fused=True,
        lr=0.004,
        type='MuonAdamW',
        weight_decay=0.2),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, type='CosineAnnealingLR'),
]
randomness = dict(seed=0)
resume = False
runner_type = 'LesionRunner'
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    collate_fn=dict(type='collate_breasts'),
    dataset=dict(
        classes=[],
        data='mammo.csv',
        pipeline=[
            dict(size=160, type='LoadMammogram'),
            dict(shape='boxed', type='LoadLesions'),
            dict(sigma=16, type='AddLocalContrast'),
            dict(type='PackLesionInputs'),
        ],
        split='test',
        test_mode=True,
        type='TwoViewDataset'),
    num_workers='auto',
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(iou=0.2, shape='box', type='FROCMetric'),
    dict(iou=0.5, prefix='froc50', shape='box', type='FROCMetric'),
    dict(iou=0.2, shape='box', type='PrecisionRecallMetric'),
]
train_cfg = dict(
    epoch_steps=40,
    max_epochs=2,
    minutes=None,
    type='ScheduleLoop',
    val_interval=1)
train_dataloader = dict(
    batch_size=4,
    collate_fn=dict(type='collate_breasts'),
    dataset=dict(
        classes=[],
        data='mammo.csv',
        pipeline=[
            dict(shape='boxed', type='LoadLesions'),
            dict(cache='memory', size=160, type='LoadMammogram'),
            dict(
                flip=0.5,
                rotate=0,
                shear=0.2,
                shift=4,
                stretch=1,
                type='RandomBreastAffine',
                zoom=1.15),
            dict(gain=1.25, gamma=1.8, type='RandomGamma'),
            dict(sigma=16, type='AddLocalContrast'),
            dict(type='PackLesionInputs'),
        ],
        split='train',
        type='TwoViewDataset'),
    num_workers='auto',
    sampler=dict(type='StreamSampler'))
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    collate_fn=dict(type='collate_breasts'),
    dataset=dict(
        classes=[],
        data='mammo.csv',
        pipeline=[
            dict(size=160, type='LoadMammogram'),
            dict(shape='boxed', type='LoadLesions'),
            dict(sigma=16, type='AddLocalContrast'),
            dict(type='PackLesionInputs'),
        ],
        split='val',
        test_mode=True,
        type='TwoViewDataset'),
    num_workers='auto',
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = [
    dict(iou=0.2, shape='box', type='FROCMetric'),
    dict(iou=0.5, prefix='froc50', shape='box', type='FROCMetric'),
    dict(iou=0.2, shape='box', type='PrecisionRecallMetric'),
]
visualizer = dict(
    type='Visualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
        dict(type='TensorboardVisBackend'),
    ])
work_dir = 'mammo'
