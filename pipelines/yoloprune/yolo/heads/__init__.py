"""What is particular to each task's head: its outputs, their loss on the labels, and their distance from a teacher."""

from yoloprune.yolo.heads.labels import LabelLoss, Term
from yoloprune.yolo.heads.outputs import Outputs, frozen_copy, predict, run, teacher_copy
from yoloprune.yolo.heads.teaching import confidence, teacher_terms

__all__ = [
    "LabelLoss",
    "Outputs",
    "Term",
    "confidence",
    "frozen_copy",
    "predict",
    "run",
    "teacher_copy",
    "teacher_terms",
]
