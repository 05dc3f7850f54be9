auto_scale_lr = dict(base_batch_size=16, enable=False)
default_hooks = dict(
    checkpoint=dict(
        interval=1, save_best='froc/mean', type='LesionCheckpointHook'),
    logger=dict(interval=50, type='LoggerHook'),
    param_scheduler=dict(type='ScheduleHook'),
    progress=dict(type='ProgressHook'),
    sync_buffers=dict(type='SyncBuffersHook'))
default_scope = 'mmlesion'
env_cfg = dict(mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
experiment_name = 'config_0'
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
        in_channels=3,
        out_indices=[
            1,
            2,
        ],
        type='SlimResNet',
        widths=[
            8,
            16,
            16,
        ]),
    bbox_head=dict(
        anchor_generator=dict(
            center_offset=0.5,
            ratios=[
                1.0,
            ],
            scales=[
                1.5,
            ],
            strides=[
                8,
            ],
            type='AnchorGenerator'),
        bbox_coder=dict(type='ElongationCoder'),
        feat_channels=8,
        in_channels=8,
        loss_bbox=dict(log1p=True, loss_weight=1.0, type='KLDivGaussianLoss'),
        loss_cls=dict(type='SoftFocalLoss'),
        norm_cfg=dict(type='BN'),
        num_classes=1,
        prior=0.01,
        type='GPNHead'),
    data_preprocessor=dict(
        mean=114, pad_size_divisor=16, std=57, type='LesionPreprocessor'),
    neck=dict(
        in_channels=[
            16,
            16,
        ],
        norm_cfg=dict(type='BN'),
        out_channels=8,
        type='TopDownNeck'),
    roi_head=dict(
        convs=[
            (
                8,
                2,
            ),
        ],
        features=16,
        from_pixels=True,
        in_channels=3,
        jittered=2,
        loss_bbox=dict(log1p=True, loss_weight=5.0, type='KLDivGaussianLoss'),
        loss_cls=dict(beta=0, loss_weight=2.0, type='SoftFocalLoss'),
        pool=dict(context=1.4, margin=6, size=8),
        quality=(
            0.2,
            0.8,
        ),
        type='EllipseRoIHead'),
    test_cfg=dict(
        flips=[
            'diagonal',
        ],
        max_per_img=4,
        nms=dict(iou_threshold=0.1, shape='ellipse'),
        nms_pre=36,
        proposal_share=0.62,
        proposals=12,
        reach=1,
        rounds=2),
    train_cfg=dict(
        assigner=dict(
            max_positives=16,
            min_score=0.3,
            min_sigma=3,
            spread=0.3,
            type='GaussianAssigner'),
        nms_pre=8,
        proposals=4,
        reach=1),
    type='EllipseRCNN')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(
        betas=(
            0.9,
            0.99,
        ),
        fused=True,
        lr=0.007,
        type='MuonAdamW',
        weight_decay=0.05),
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
    dataset=dict(
        classes=[
            'nodule',
        ],
        data='ct.csv',
        fold=1,
        pipeline=[
            dict(offsets_mm=[
                -2.5,
                0,
                2.5,
            ], type='LoadCT'),
            dict(skip_air=True, spacing_mm=1.25, type='Resample'),
            dict(type='HUWindow', windows=[
                (
                    -1000,
                    400,
                ),
            ]),
            dict(type='LoadLesions'),
            dict(type='PackLesionInputs'),
        ],
        split='test',
        test_mode=True,
        type='LesionDataset'),
    num_workers='auto',
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(iou=0.5, shape='ellipse', type='FROCMetric'),
    dict(type='EllipseIoUMetric'),
]
train_cfg = dict(
    epoch_steps=40,
    max_epochs=2,
    minutes=None,
    type='ScheduleLoop',
    val_interval=1)
train_dataloader = dict(
    batch_size=4,
    collate_fn=dict(type='collate_lesions'),
    dataset=dict(
        classes=[
            'nodule',
        ],
        data='ct.csv',
        fold=1,
        pipeline=[
            dict(cache='memory', offsets_mm=[
                -2.5,
                0,
                2.5,
            ], type='LoadCT'),
            dict(type='LoadLesions'),
            dict(
                crop=48,
                mirror=0.5,
                near_lesion=0.75,
                rotate=180,
                skip_air=True,
                spacing_mm=1.25,
                stretch=1.25,
                type='RandomResample',
                zoom=1.35),
            dict(type='HUWindow', windows=[
                (
                    -1000,
                    400,
                ),
            ]),
            dict(type='PackLesionInputs'),
        ],
        split='train',
        type='LesionDataset'),
    num_workers='auto',
    sampler=dict(type='StreamSampler'))
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        classes=[
            'nodule',
        ],
        data='ct.csv',
        fold=1,
        pipeline=[
            dict(offsets_mm=[
                -2.5,
                0,
                2.5,
            ], type='LoadCT'),
            dict(skip_air=True, spacing_mm=1.25, type='Resample'),
            dict(type='HUWindow', windows=[
                (
                    -1000,
                    400,
                ),
            ]),
            dict(type='LoadLesions'),
            dict(type='PackLesionInputs'),
        ],
        split='val',
        test_mode=True,
        type='LesionDataset'),
    num_workers='auto',
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = [
    dict(iou=0.5, shape='ellipse', type='FROCMetric'),
    dict(type='EllipseIoUMetric'),
]
visualizer = dict(
    type='Visualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
        dict(type='TensorboardVisBackend'),
    ])
work_dir = 'ct'
