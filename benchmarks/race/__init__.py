"""yoloprune beside its peer and its controls, on the same cores. `python -m benchmarks.race --help` says how."""

from yoloprune import offline  # noqa: F401  # Before any module here imports Ultralytics.
