"""Plots, image overlays and HTML reports."""

from mmlesion.visualization.overlays import write_overlays
from mmlesion.visualization.reports.scoring import write_comparison, write_report

__all__ = ["write_comparison", "write_overlays", "write_report"]
