"""Validation, conversion and splitting of a dataset before training."""

from mmlesion.curation.checks import Report, check
from mmlesion.curation.converting import convert, write_split_table
from mmlesion.curation.splitting import assign_folds, assign_splits

__all__ = ["Report", "assign_folds", "assign_splits", "check", "convert", "write_split_table"]
