# tools/write_model_zoo.py makes docs/model_zoo.md from this file.
Collections:
- Name: EllipseRCNN
  README: configs/ellipse_rcnn/README.md
  Method: |
    Each config was trained as it ships, with seed 0 and on one thread unless the row says otherwise. The [model cards](models.md) give the data
    and the commands of the two pretrained models. Links are counted at one false positive per image.

    ```sh
    mmlesion train ellipse_rcnn_slim_ct --data lidc
    mmlesion test ellipse_rcnn_slim_ct work_dirs/ellipse_rcnn_slim_ct/model.safetensors --data lidc
    mmlesion eval lidc work_dirs/ellipse_rcnn_slim_ct --iou 0.7
    ```
Models:
- Name: ellipse_rcnn_convnext_mammo
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_convnext_mammo.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: '`breast-mass`'
    Training: 68 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.881
      Mean sensitivity at box IoU 0.5: 0.735
      Long-axis error in mm: 2.7
      Fraction of masses linked: 0.78
      Fraction of links correct: 0.84
      Malignancy AUC: 0.81
    Intervals:
      Mean sensitivity at box IoU 0.2: 0.846 to 0.916
      Malignancy AUC: 0.76 to 0.87
  - Task: Lesion Detection
    Dataset: cesm test
    Variant: '`breast-mass`'
    Training: 68 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.623
      Mean sensitivity at box IoU 0.5: 0.397
    Intervals:
      Mean sensitivity at box IoU 0.2: 0.550 to 0.703
  Weights: mmlesion/checkpoint/pretrained/breast-mass.safetensors
- Name: ellipse_rcnn_luna16
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_luna16.py
  Results: []
- Name: ellipse_rcnn_r18_ct
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_r18_ct.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test
    Variant: as `train auto --minutes 10` plans it
    Training: 10 min, two cores
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.431
      Long-axis error in mm: 3.5
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: 0.333 to 0.529
  - Task: Lesion Detection
    Dataset: deeplesion8 val
    Variant: as `train auto --minutes 10` plans it
    Training: 10 min, two cores
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.425
- Name: ellipse_rcnn_r50_deeplesion
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_r50_deeplesion.py
  Results: []
- Name: ellipse_rcnn_slim_ct
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_ct.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Training: 6,000 steps, Zen 3
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.898
      Mean sensitivity at ellipse IoU 0.7: 0.69
      Long-axis error in mm: 0.66
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: 0.847 to 0.945
      Mean sensitivity at ellipse IoU 0.7: 0.613 to 0.764
- Name: ellipse_rcnn_slim_ct_demo
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_ct_demo.py
  Results: []
- Name: ellipse_rcnn_slim_mammo
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_mammo.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Training: 15 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.825
      Mean sensitivity at box IoU 0.5: 0.716
      Fraction of masses linked: 0.74
      Fraction of links correct: 0.85
      Malignancy AUC: 0.73
    Intervals:
      Mean sensitivity at box IoU 0.2: 0.780 to 0.868
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: '`--minutes 10 --seed 1`'
    Training: 3,325 of 5,000 steps, two cores
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.814
    Intervals:
      Mean sensitivity at box IoU 0.2: 0.766 to 0.860
- Name: ellipse_rcnn_slim_mammo_256
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_mammo_256.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Training: 10 min
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.778
      Mean sensitivity at box IoU 0.5: 0.679
    Intervals:
      Mean sensitivity at box IoU 0.2: 0.731 to 0.833
      Mean sensitivity at box IoU 0.5: 0.622 to 0.735
- Name: ellipse_rcnn_slim_mammo_demo
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_mammo_demo.py
  Results: []
- Name: ellipse_rcnn_slim_scan
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_scan.py
  Results: []
- Name: ellipse_rcnn_slim_scan_mined
  In Collection: EllipseRCNN
  Config: configs/ellipse_rcnn/ellipse_rcnn_slim_scan_mined.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Variant: '`lung-nodule`'
    Training: 58 min
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.874
      Mean sensitivity at ellipse IoU 0.7: 0.651
      Long-axis error in mm: 0.77
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: 0.830 to 0.917
  Weights: mmlesion/checkpoint/pretrained/lung-nodule.safetensors
