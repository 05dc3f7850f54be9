# tools/write_model_zoo.py makes docs/model_zoo.md from this file.
Collections:
- Name: Baselines
  README: configs/baselines/README.md
  Method: |
    Each config was trained as it ships, with seed 0 on one thread. Differences are from `ellipse_rcnn_slim_ct` and `ellipse_rcnn_slim_mammo_256`. That of the
    15-minute run is from `ellipse_rcnn_slim_mammo`, tested as `mammo_no_matching`.

    ```sh
    mmlesion train faster_rcnn_r18_ct --data lidc
    mmlesion test faster_rcnn_r18_ct work_dirs/faster_rcnn_r18_ct/model.safetensors --data lidc
    mmlesion compare lidc work_dirs/{ellipse_rcnn_slim_ct,faster_rcnn_r18_ct}
    ```
Models:
- Name: faster_rcnn_r18_ct
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r18_ct.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Training: 3,000 steps, Zen 3
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.88
      Difference at ellipse IoU 0.5: -0.018
      Mean sensitivity at ellipse IoU 0.7: 0.588
      Difference at ellipse IoU 0.7: -0.102
      Long-axis error in mm: 0.96
    Intervals:
      Difference at ellipse IoU 0.5: -0.056 to 0.017
      Difference at ellipse IoU 0.7: -0.160 to -0.045
- Name: faster_rcnn_r18_ct_equal
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r18_ct_equal.py
  Results: []
- Name: faster_rcnn_r18_mammo
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r18_mammo.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: '`train_cfg.max_epochs=24 train_cfg.val_interval=24`'
    Training: 15 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.769
      Difference at box IoU 0.2: -0.059
      Mean sensitivity at box IoU 0.5: 0.673
      Difference at box IoU 0.5: -0.042
    Intervals:
      Difference at box IoU 0.2: -0.082 to -0.032
      Difference at box IoU 0.5: -0.075 to -0.007
  - Task: Lesion Detection
    Dataset: cbis800 test
    Training: 8 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.767
      Difference at box IoU 0.2: -0.012
      Mean sensitivity at box IoU 0.5: 0.673
      Difference at box IoU 0.5: -0.005
    Intervals:
      Difference at box IoU 0.2: -0.039 to 0.010
      Difference at box IoU 0.5: -0.033 to 0.026
- Name: faster_rcnn_r18_mammo_equal
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r18_mammo_equal.py
  Results: []
- Name: retinanet_r18_ct
  In Collection: Baselines
  Config: configs/baselines/retinanet_r18_ct.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Training: 3,000 steps, Zen 3
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.825
      Difference at ellipse IoU 0.5: -0.073
      Mean sensitivity at ellipse IoU 0.7: 0.558
      Difference at ellipse IoU 0.7: -0.132
      Long-axis error in mm: 1.01
    Intervals:
      Difference at ellipse IoU 0.5: -0.112 to -0.043
      Difference at ellipse IoU 0.7: -0.180 to -0.083
- Name: retinanet_r18_ct_equal
  In Collection: Baselines
  Config: configs/baselines/retinanet_r18_ct_equal.py
  Results: []
- Name: retinanet_r18_mammo
  In Collection: Baselines
  Config: configs/baselines/retinanet_r18_mammo.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Training: 7 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.772
      Difference at box IoU 0.2: -0.007
      Mean sensitivity at box IoU 0.5: 0.649
      Difference at box IoU 0.5: -0.029
    Intervals:
      Difference at box IoU 0.2: -0.033 to 0.016
      Difference at box IoU 0.5: -0.066 to 0.010
- Name: retinanet_r18_mammo_equal
  In Collection: Baselines
  Config: configs/baselines/retinanet_r18_mammo_equal.py
  Results: []
