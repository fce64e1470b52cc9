"""What is particular to each task's head: its outputs, their loss on the labels, and their distance from a teacher."""

from yoloprune.yolo.heads.labels import LabelLoss, Term
from yoloprune.yolo.heads.lessons import Lesson, Level, features_at, lesson_of
from yoloprune.yolo.heads.outputs import Outputs, frozen_copy, predict, run, teacher_copy
from yoloprune.yolo.heads.teaching import teacher_terms

__all__ = [
    "LabelLoss",
    "Lesson",
    "Level",
    "Outputs",
    "Term",
    "features_at",
    "frozen_copy",
    "lesson_of",
    "predict",
    "run",
    "teacher_copy",
    "teacher_terms",
]
