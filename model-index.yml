Import:
  - configs/ellipse_rcnn/metafile.yml
  - configs/gpn/metafile.yml
  - configs/cvr_rcnn/metafile.yml
  - configs/baselines/metafile.yml
  - configs/ablations/metafile.yml
