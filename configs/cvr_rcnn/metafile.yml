# tools/write_model_zoo.py makes docs/model_zoo.md from this file.
Collections:
- Name: CVR-RCNN
  README: configs/cvr_rcnn/README.md
  Paper:
    Title: Cross-view Relation Networks for Mammogram Mass Detection
  Method: |
    Each row has three seeds of 1,000 steps, which is about three epochs. Differences are from N = 0. Precision, recall, F1 and false positives are at each run's
    threshold from val. [Benchmarks](benchmarks.md#the-cvr-rcnn-papers-claims) says which of the paper's claims hold.

    ```sh
    python tools/paper_table.py cvr_rcnn --data cbis800
    ```
Models:
- Name: cvr_rcnn_r101_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r101_cbis.py
  Results: []
- Name: cvr_rcnn_r101_n0_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r101_n0_cbis.py
  Results: []
- Name: cvr_rcnn_r101_n1_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r101_n1_cbis.py
  Results: []
- Name: cvr_rcnn_r101_n2_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r101_n2_cbis.py
  Results: []
- Name: cvr_rcnn_r101_n4_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r101_n4_cbis.py
  Results: []
- Name: cvr_rcnn_r18_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r18_cbis.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: N = 0
    Metrics:
      Sensitivity at 1.2 FP: 0.724
      Sensitivity at 1.9 FP: 0.775
      Sensitivity at 4.4 FP: 0.882
      Mean sensitivity at box IoU 0.2: 0.74
      Precision: 0.674
      Recall: 0.507
      F1: 0.577
      FP per image: 0.26
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.002
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: N = 1
    Metrics:
      Sensitivity at 1.2 FP: 0.731
      Sensitivity at 1.9 FP: 0.783
      Sensitivity at 4.4 FP: 0.878
      Mean sensitivity at box IoU 0.2: 0.738
      Difference at box IoU 0.2: -0.003
      Precision: 0.701
      Recall: 0.474
      F1: 0.565
      FP per image: 0.21
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.013
      Difference at box IoU 0.2: -0.012 to 0.008
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: N = 2
    Metrics:
      Sensitivity at 1.2 FP: 0.753
      Sensitivity at 1.9 FP: 0.81
      Sensitivity at 4.4 FP: 0.896
      Mean sensitivity at box IoU 0.2: 0.763
      Difference at box IoU 0.2: 0.023
      Precision: 0.638
      Recall: 0.584
      F1: 0.607
      FP per image: 0.36
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.011
      Difference at box IoU 0.2: 0.011 to 0.036
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: N = 3
    Metrics:
      Sensitivity at 1.2 FP: 0.757
      Sensitivity at 1.9 FP: 0.816
      Sensitivity at 4.4 FP: 0.898
      Mean sensitivity at box IoU 0.2: 0.765
      Difference at box IoU 0.2: 0.025
      Precision: 0.582
      Recall: 0.612
      F1: 0.594
      FP per image: 0.47
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.010
      Difference at box IoU 0.2: 0.013 to 0.039
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: N = 4
    Metrics:
      Sensitivity at 1.2 FP: 0.75
      Sensitivity at 1.9 FP: 0.819
      Sensitivity at 4.4 FP: 0.894
      Mean sensitivity at box IoU 0.2: 0.763
      Difference at box IoU 0.2: 0.023
      Precision: 0.628
      Recall: 0.572
      F1: 0.598
      FP per image: 0.36
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.007
      Difference at box IoU 0.2: 0.011 to 0.036
- Name: cvr_rcnn_r18_small
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/cvr_rcnn_r18_small.py
  Results: []
- Name: faster_rcnn_r101_mixed_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/faster_rcnn_r101_mixed_cbis.py
  Results: []
- Name: faster_rcnn_r101_per_view_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/faster_rcnn_r101_per_view_cbis.py
  Results: []
- Name: faster_rcnn_r18_mixed_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/faster_rcnn_r18_mixed_cbis.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Metrics:
      Sensitivity at 1.2 FP: 0.728
      Sensitivity at 1.9 FP: 0.787
      Sensitivity at 4.4 FP: 0.879
      Mean sensitivity at box IoU 0.2: 0.742
      Difference at box IoU 0.2: 0.002
      Precision: 0.703
      Recall: 0.481
      F1: 0.569
      FP per image: 0.22
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.008
      Difference at box IoU 0.2: -0.009 to 0.010
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: one model per view
    Metrics:
      Sensitivity at 1.2 FP: 0.707
      Sensitivity at 1.9 FP: 0.766
      Sensitivity at 4.4 FP: 0.873
      Mean sensitivity at box IoU 0.2: 0.725
      Difference at box IoU 0.2: -0.015
      Precision: 0.648
      Recall: 0.481
      F1: 0.551
      FP per image: 0.28
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.003
      Difference at box IoU 0.2: -0.028 to -0.003
- Name: ssd_r101_mixed_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/ssd_r101_mixed_cbis.py
  Results: []
- Name: ssd_r101_per_view_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/ssd_r101_per_view_cbis.py
  Results: []
- Name: ssd_r18_mixed_cbis
  In Collection: CVR-RCNN
  Config: configs/cvr_rcnn/ssd_r18_mixed_cbis.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 test
    Metrics:
      Sensitivity at 1.2 FP: 0.617
      Sensitivity at 1.9 FP: 0.683
      Sensitivity at 4.4 FP: 0.797
      Mean sensitivity at box IoU 0.2: 0.635
      Difference at box IoU 0.2: -0.105
      Precision: 0.517
      Recall: 0.484
      F1: 0.492
      FP per image: 0.51
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.019
      Difference at box IoU 0.2: -0.129 to -0.082
  - Task: Lesion Detection
    Dataset: cbis800 test
    Variant: one model per view
    Metrics:
      Sensitivity at 1.2 FP: 0.593
      Sensitivity at 1.9 FP: 0.663
      Sensitivity at 4.4 FP: 0.78
      Mean sensitivity at box IoU 0.2: 0.617
      Difference at box IoU 0.2: -0.123
      Precision: 0.505
      Recall: 0.47
      F1: 0.485
      FP per image: 0.5
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.023
      Difference at box IoU 0.2: -0.148 to -0.098
