# tools/write_model_zoo.py makes docs/model_zoo.md from this file.
Collections:
- Name: GPN
  README: configs/gpn/README.md
  Paper:
    Title: Detecting Lesion Bounding Ellipses With Gaussian Proposal Networks
    URL: https://arxiv.org/abs/1902.09658
  Method: |
    Each row has three seeds of 900 steps, which is seven crops of each slice. Differences are from `rpn_r18_5anchor_deeplesion`.
    [Benchmarks](benchmarks.md#the-gpn-papers-claims) says which of the paper's claims hold.

    ```sh
    python tools/paper_table.py gpn --data deeplesion8
    mmlesion compare deeplesion8 work_dirs/gpn_r18/*seed? --protocol gpn --iou 0.7
    ```
Models:
- Name: gpn_r18_1anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/gpn_r18_1anchor_deeplesion.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test, gpn protocol
    Metrics:
      Sensitivity at 0.5 FP: 0.175
      Sensitivity at 4 FP: 0.371
      Sensitivity at 16 FP: 0.451
      Mean sensitivity at ellipse IoU 0.5: 0.269
      Difference at ellipse IoU 0.5: 0.09
      Mean sensitivity at ellipse IoU 0.7: 0.116
      Difference at ellipse IoU 0.7: 0.066
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.010
      Difference at ellipse IoU 0.5: 0.047 to 0.136
      Mean sensitivity at ellipse IoU 0.7: ± 0.009
      Difference at ellipse IoU 0.7: 0.039 to 0.089
- Name: gpn_r18_5anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/gpn_r18_5anchor_deeplesion.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test, gpn protocol
    Metrics:
      Sensitivity at 0.5 FP: 0.138
      Sensitivity at 4 FP: 0.356
      Sensitivity at 16 FP: 0.464
      Mean sensitivity at ellipse IoU 0.5: 0.245
      Difference at ellipse IoU 0.5: 0.066
      Mean sensitivity at ellipse IoU 0.7: 0.096
      Difference at ellipse IoU 0.7: 0.046
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.011
      Difference at ellipse IoU 0.5: 0.038 to 0.088
      Mean sensitivity at ellipse IoU 0.7: ± 0.004
      Difference at ellipse IoU 0.7: 0.019 to 0.072
- Name: gpn_r18_small
  In Collection: GPN
  Config: configs/gpn/gpn_r18_small.py
  Results: []
- Name: gpn_vgg16_1anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/gpn_vgg16_1anchor_deeplesion.py
  Results: []
- Name: gpn_vgg16_5anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/gpn_vgg16_5anchor_deeplesion.py
  Results: []
- Name: rpn_r18_1anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_r18_1anchor_deeplesion.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test, gpn protocol
    Metrics:
      Sensitivity at 0.5 FP: 0.18
      Sensitivity at 4 FP: 0.361
      Sensitivity at 16 FP: 0.405
      Mean sensitivity at ellipse IoU 0.5: 0.272
      Difference at ellipse IoU 0.5: 0.093
      Mean sensitivity at ellipse IoU 0.7: 0.079
      Difference at ellipse IoU 0.7: 0.029
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.011
      Difference at ellipse IoU 0.5: 0.048 to 0.146
      Mean sensitivity at ellipse IoU 0.7: ± 0.004
      Difference at ellipse IoU 0.7: -0.001 to 0.055
- Name: rpn_r18_1anchor_fair_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_r18_1anchor_fair_deeplesion.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test, gpn protocol
    Metrics:
      Sensitivity at 0.5 FP: 0.19
      Sensitivity at 4 FP: 0.356
      Sensitivity at 16 FP: 0.458
      Mean sensitivity at ellipse IoU 0.5: 0.268
      Difference at ellipse IoU 0.5: 0.089
      Mean sensitivity at ellipse IoU 0.7: 0.123
      Difference at ellipse IoU 0.7: 0.073
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.008
      Difference at ellipse IoU 0.5: 0.043 to 0.140
      Mean sensitivity at ellipse IoU 0.7: ± 0.007
      Difference at ellipse IoU 0.7: 0.042 to 0.104
- Name: rpn_r18_5anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_r18_5anchor_deeplesion.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 test, gpn protocol
    Metrics:
      Sensitivity at 0.5 FP: 0.095
      Sensitivity at 4 FP: 0.273
      Sensitivity at 16 FP: 0.361
      Mean sensitivity at ellipse IoU 0.5: 0.179
      Mean sensitivity at ellipse IoU 0.7: 0.05
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.038
      Mean sensitivity at ellipse IoU 0.7: ± 0.017
- Name: rpn_vgg16_1anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_vgg16_1anchor_deeplesion.py
  Results: []
- Name: rpn_vgg16_1anchor_fair_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_vgg16_1anchor_fair_deeplesion.py
  Results: []
- Name: rpn_vgg16_5anchor_deeplesion
  In Collection: GPN
  Config: configs/gpn/rpn_vgg16_5anchor_deeplesion.py
  Results: []
