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
experiment_name = 'config_6'
load_from = None
log_processor = dict(by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    data_preprocessor=dict(
        mean=114, pad_size_divisor=32, std=57, type='LesionPreprocessor'),
    detector=dict(
        backbone=dict(
            blocks=[
                0,
                0,
                0,
            ], type='SlimResNet', widths=[
                8,
                8,
                8,
            ]),
        neck=dict(
            in_channels=[
                8,
            ],
            kernel_size=1,
            out_channels=8,
            type='ChannelMapper'),
        roi_head=dict(
            bbox_head=dict(
                fc_out_channels=8,
                in_channels=8,
                loss_bbox=dict(beta=1.0, loss_weight=2.0, type='SmoothL1Loss'),
                num_classes=1,
                num_cls_fcs=1,
                num_reg_fcs=1,
                num_shared_fcs=1,
                type='ConvFCBBoxHead'),
            bbox_roi_extractor=dict(
                featmap_strides=[
                    16,
                ],
                out_channels=8,
                roi_layer=dict(
                    output_size=7, sampling_ratio=2, type='RoIAlign'),
                type='SingleRoIExtractor'),
            type='StandardRoIHead'),
        rpn_head=dict(
            anchor_generator=dict(
                ratios=[
                    0.5,
                    1.0,
                    2.0,
                ],
                scales=[
                    2,
                    4,
                    8,
                    16,
                ],
                strides=[
                    16,
                ],
                type='AnchorGenerator'),
            feat_channels=8,
            in_channels=8,
            loss_bbox=dict(beta=0.1111111111111111, type='SmoothL1Loss'),
            loss_cls=dict(type='CrossEntropyLoss', use_sigmoid=True),
            type='RPNHead'),
        test_cfg=dict(
            rcnn=dict(
                max_per_img=4,
                nms=dict(iou_threshold=0.3, type='nms'),
                score_thr=-1),
            rpn=dict(
                max_per_img=300,
                min_bbox_size=0,
                nms=dict(iou_threshold=0.7, type='nms'),
                nms_pre=6000)),
        train_cfg=dict(
            rcnn=dict(
                assigner=dict(
                    match_low_quality=False,
                    neg_iou_thr=0.5,
                    pos_iou_thr=0.5,
                    type='LesionMaxIoUAssigner'),
                pos_weight=-1,
                sampler=dict(num=128, pos_fraction=0.25,
                             type='RandomSampler')),
            rpn=dict(
                allowed_border=-1,
                assigner=dict(
                    min_pos_iou=0.01,
                    neg_iou_thr=0.3,
                    pos_iou_thr=0.7,
                    type='LesionMaxIoUAssigner'),
                pos_weight=-1,
                sampler=dict(
                    add_gt_as_proposals=False,
                    num=256,
                    pos_fraction=0.5,
                    type='RandomSampler')),
            rpn_proposal=dict(
                max_per_img=2000,
                min_bbox_size=0,
                nms=dict(iou_threshold=0.7, type='nms'),
                nms_pre=6000)),
        type='FasterRCNN'),
    type='SingleViewDetector')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(
        fused=True, lr=0.001, momentum=0.9, type='SGD', weight_decay=0.0005),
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
            dict(size=128, type='LoadMammogram'),
            dict(shape='box', type='LoadLesions'),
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
    compile_backbone=True,
    epoch_steps=40,
    max_epochs=2,
    minutes=None,
    type='ScheduleLoop',
    val_interval=1)
train_dataloader = dict(
    batch_size=1,
    collate_fn=dict(type='collate_breasts'),
    dataset=dict(
        classes=[],
        data='mammo.csv',
        pipeline=[
            dict(shape='box', type='LoadLesions'),
            dict(size=128, type='LoadMammogram'),
            dict(rotate=10, shift=32, type='RandomBreastAffine', zoom=1.1),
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
            dict(size=128, type='LoadMammogram'),
            dict(shape='box', type='LoadLesions'),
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
work_dir = 'faster_rcnn'
