"""Evaluation. ``metrics`` depends on the mm* packages, so it is not imported here."""

from mmlesion.evaluation.analysis import analyse
from mmlesion.evaluation.froc import FROC
from mmlesion.evaluation.protocols import HitRule
from mmlesion.evaluation.scores import Scores
from mmlesion.evaluation.tables import evaluate_predictions

score_tables = evaluate_predictions  # documented alias

__all__ = ["FROC", "HitRule", "Scores", "analyse", "evaluate_predictions", "score_tables"]
