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
experiment_name = 'config_4'
load_from = None
log_processor = dict(by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    amp=False,
    backbone=dict(blocks=[
        0,
        0,
    ], type='SlimResNet', widths=[
        8,
        8,
    ]),
    data_preprocessor=dict(
        mean=114, pad_size_divisor=32, std=57, type='LesionPreprocessor'),
    neck=dict(
        in_channels=[
            8,
        ],
        norm_cfg=dict(type='BN'),
        out_channels=8,
        type='TopDownNeck'),
    roi_head=dict(
        bbox_head=dict(
            fc_out_channels=8,
            in_channels=8,
            loss_bbox=dict(beta=1.0, type='SmoothL1Loss'),
            num_classes=1,
            num_cls_fcs=1,
            num_reg_fcs=1,
            num_shared_fcs=1,
            roi_feat_size=4,
            type='RelationBBoxHead'),
        bbox_roi_extractor=dict(
            featmap_strides=[
                8,
            ],
            out_channels=8,
            roi_layer=dict(output_size=4, sampling_ratio=2, type='RoIAlign'),
            type='SingleRoIExtractor'),
        keys=8,
        loss_weights=[
            1,
            2,
            1,
            2,
        ],
        proposal_share=0.25,
        relation=dict(blocks=1, frequency=2, key_size=4),
        type='RelationRoIHead'),
    rpn_head=dict(
        anchor_generator=dict(
            center_offset=0.0625,
            ratios=[
                1.0,
            ],
            scales=[
                5,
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
        prior=0.01,
        type='GPNHead'),
    test_cfg=dict(
        rcnn=dict(max_per_img=4, nms=dict(iou_threshold=0.4, type='nms')),
        rpn=dict(
            max_per_img=24,
            nms=dict(iou_threshold=0.5, shape='box'),
            nms_pre=200)),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(
                match_low_quality=False,
                neg_iou_thr=0.4,
                pos_iou_thr=0.4,
                type='LesionMaxIoUAssigner'),
            pos_weight=-1,
            sampler=dict(num=32, pos_fraction=0.5, type='RandomSampler')),
        rpn=dict(
            assigner=dict(min_sigma=4, spread=0.3, type='GaussianAssigner'))),
    type='TwoViewRelationRCNN')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(fused=True, lr=0.001, type='AdamW', weight_decay=0.05),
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
            dict(size=256, type='LoadMammogram'),
            dict(shape='boxed', type='LoadLesions'),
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
            dict(shape='box', type='LoadLesions'),
            dict(cache='memory', size=256, type='LoadMammogram'),
            dict(
                flip=0.5,
                rotate=30,
                shear=0.2,
                shift=16,
                stretch=1.5,
                type='RandomBreastAffine',
                zoom=1.6),
            dict(gain=1.25, gamma=1.8, type='RandomGamma'),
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
            dict(size=256, type='LoadMammogram'),
            dict(shape='boxed', type='LoadLesions'),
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
work_dir = 'cvr_rcnn'
