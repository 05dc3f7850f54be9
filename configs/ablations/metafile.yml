# tools/write_model_zoo.py makes docs/model_zoo.md from this file.
Collections:
- Name: Ablations
  README: configs/ablations/README.md
  Method: |
    The `short` configs had three seeds, each on one thread of the Zen 3 CPU, for 2,000 steps or with Faster R-CNN 1,000. Differences are from a table's first
    row. `no_flips` and `two_rounds` change only testing, and so were tested with that row's weights. Add `--iou 0.7` to `compare` for the stricter
    overlap, and omit `--split val` for the test split.

    ```sh
    for config in short_ct{,_no_flips,_one_stage,_adamw,_two_rounds,_dct}; do for seed in 0 1 2; do
      run=work_dirs/ablations/${config}_seed$seed
      mmlesion train $config --data lidc --seed $seed --work-dir $run
      mmlesion test $config $run/model.safetensors --data lidc --split val
    done; done
    mmlesion compare lidc work_dirs/ablations/short_ct{,_no_flips,_one_stage,_adamw,_two_rounds,_dct}_seed? --split val
    ```
Models:
- Name: deeplesion8_convnext
  In Collection: Ablations
  Config: configs/ablations/deeplesion8_convnext.py
  Results:
  - Task: Lesion Detection
    Dataset: deeplesion8 val
    Variant: seed 0
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.411
  - Task: Lesion Detection
    Dataset: deeplesion8 test
    Variant: seed 0
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.402
- Name: mammo_no_matching
  In Collection: Ablations
  Config: configs/ablations/mammo_no_matching.py
  Results: []
- Name: mammo_one_view
  In Collection: Ablations
  Config: configs/ablations/mammo_one_view.py
  Results: []
- Name: short_ct
  In Collection: Ablations
  Config: configs/ablations/short_ct.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.896
      Mean sensitivity at ellipse IoU 0.7: 0.663
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.007
      Mean sensitivity at ellipse IoU 0.7: ± 0.018
- Name: short_ct_adamw
  In Collection: Ablations
  Config: configs/ablations/short_ct_adamw.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.839
      Difference at ellipse IoU 0.5: -0.057
      Mean sensitivity at ellipse IoU 0.7: 0.595
      Difference at ellipse IoU 0.7: -0.069
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.004
      Difference at ellipse IoU 0.5: -0.096 to -0.024
      Mean sensitivity at ellipse IoU 0.7: ± 0.022
      Difference at ellipse IoU 0.7: -0.139 to -0.015
- Name: short_ct_dct
  In Collection: Ablations
  Config: configs/ablations/short_ct_dct.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.881
      Difference at ellipse IoU 0.5: -0.015
      Mean sensitivity at ellipse IoU 0.7: 0.639
      Difference at ellipse IoU 0.7: -0.025
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.015
      Difference at ellipse IoU 0.5: -0.033 to 0.004
      Mean sensitivity at ellipse IoU 0.7: ± 0.023
      Difference at ellipse IoU 0.7: -0.058 to 0.005
- Name: short_ct_no_flips
  In Collection: Ablations
  Config: configs/ablations/short_ct_no_flips.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.891
      Difference at ellipse IoU 0.5: -0.005
      Mean sensitivity at ellipse IoU 0.7: 0.641
      Difference at ellipse IoU 0.7: -0.023
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.005
      Difference at ellipse IoU 0.5: -0.011 to 0.001
      Mean sensitivity at ellipse IoU 0.7: ± 0.013
      Difference at ellipse IoU 0.7: -0.048 to 0.001
- Name: short_ct_one_stage
  In Collection: Ablations
  Config: configs/ablations/short_ct_one_stage.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.858
      Difference at ellipse IoU 0.5: -0.038
      Mean sensitivity at ellipse IoU 0.7: 0.533
      Difference at ellipse IoU 0.7: -0.13
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.007
      Difference at ellipse IoU 0.5: -0.063 to -0.014
      Mean sensitivity at ellipse IoU 0.7: ± 0.045
      Difference at ellipse IoU 0.7: -0.186 to -0.076
- Name: short_ct_timm_muon
  In Collection: Ablations
  Config: configs/ablations/short_ct_timm_muon.py
  Results: []
- Name: short_ct_two_rounds
  In Collection: Ablations
  Config: configs/ablations/short_ct_two_rounds.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc val
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.893
      Difference at ellipse IoU 0.5: -0.003
      Mean sensitivity at ellipse IoU 0.7: 0.662
      Difference at ellipse IoU 0.7: -0.001
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.004
      Difference at ellipse IoU 0.5: -0.010 to 0.005
      Mean sensitivity at ellipse IoU 0.7: ± 0.008
      Difference at ellipse IoU 0.7: -0.020 to 0.011
- Name: short_faster_rcnn
  In Collection: Ablations
  Config: configs/ablations/short_faster_rcnn.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.853
      Mean sensitivity at ellipse IoU 0.7: 0.555
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.010
      Mean sensitivity at ellipse IoU 0.7: ± 0.011
- Name: short_faster_rcnn_kl
  In Collection: Ablations
  Config: configs/ablations/short_faster_rcnn_kl.py
  Results:
  - Task: Lesion Detection
    Dataset: lidc test
    Metrics:
      Mean sensitivity at ellipse IoU 0.5: 0.841
      Difference at ellipse IoU 0.5: -0.012
      Mean sensitivity at ellipse IoU 0.7: 0.521
      Difference at ellipse IoU 0.7: -0.034
    Intervals:
      Mean sensitivity at ellipse IoU 0.5: ± 0.007
      Difference at ellipse IoU 0.5: -0.030 to 0.005
      Mean sensitivity at ellipse IoU 0.7: ± 0.008
      Difference at ellipse IoU 0.7: -0.059 to -0.008
- Name: short_mammo
  In Collection: Ablations
  Config: configs/ablations/short_mammo.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 val
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.802
      Mean sensitivity at box IoU 0.5: 0.637
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.007
      Mean sensitivity at box IoU 0.5: ± 0.011
- Name: short_mammo_no_dct
  In Collection: Ablations
  Config: configs/ablations/short_mammo_no_dct.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 val
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.789
      Difference at box IoU 0.2: -0.013
      Mean sensitivity at box IoU 0.5: 0.619
      Difference at box IoU 0.5: -0.018
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.013
      Difference at box IoU 0.2: -0.026 to 0.001
      Mean sensitivity at box IoU 0.5: ± 0.007
      Difference at box IoU 0.5: -0.043 to 0.006
- Name: short_mammo_two_rounds
  In Collection: Ablations
  Config: configs/ablations/short_mammo_two_rounds.py
  Results:
  - Task: Lesion Detection
    Dataset: cbis800 val
    Metrics:
      Mean sensitivity at box IoU 0.2: 0.803
      Difference at box IoU 0.2: 0.001
      Mean sensitivity at box IoU 0.5: 0.632
      Difference at box IoU 0.5: -0.005
    Intervals:
      Mean sensitivity at box IoU 0.2: ± 0.006
      Difference at box IoU 0.2: -0.005 to 0.007
      Mean sensitivity at box IoU 0.5: ± 0.009
      Difference at box IoU 0.5: -0.015 to 0.006
