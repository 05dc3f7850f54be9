site_name: mmlesion
# `make docs` copies the pages here, so that their links work on the site and in the repository.
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Overview: README.md
  - docs/tutorial.md
  - docs/mmdetection.md
  - docs/data.md
  - docs/annotations.md
  - docs/training.md
  - docs/scoring.md
  - docs/scans.md
  - docs/mammography.md
  - docs/detecting.md
  - docs/models.md
  - docs/model_zoo.md
  - docs/benchmarks.md
  - docs/extending.md
  - docs/config_reference.md
  - docs/api.md
  - docs/departures.md
  - docs/architecture.md
  - Configs:
      - configs/ellipse_rcnn/README.md
      - configs/gpn/README.md
      - configs/cvr_rcnn/README.md
      - configs/baselines/README.md
      - configs/ablations/README.md
      - configs/_base_/README.md
  - CHANGELOG.md
