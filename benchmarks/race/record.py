"""What a race has measured. mAP is mAP50-95 in points."""

from typing import Literal

from pydantic import BaseModel

Kind = Literal["original", "trained_on", "smaller_images", "peer", "yoloprune"]


class Entry(BaseModel):
    kind: Kind
    keep: float
    """The goal, as a share of the original's FLOPs."""
    variant: str = ""
    seed: int = 0
    settings: dict = {}
    flops_kept: float
    val: float
    test: float
    seconds: float = 0
    """From the command to its exit."""
    curve: list[tuple[float, float]] = []
    """Seconds since the command, and the mAP on val of a model that was then at or under the goal."""
    stages: dict[str, float] = {}
    """Seconds."""
    epochs: dict[str, int] = {}
    epoch_seconds: dict[str, float] = {}
    """Of all epochs of a stage together."""
    speedup: float | None = None


class Verdict(BaseModel):
    """Means over seeds. Every choice among contestants is made on val, and every loss is on test."""

    keep: float
    reference: float
    """The better of the original and of the original trained on."""
    peer: str
    peer_runs: int
    peer_seconds: float
    peer_loss: float
    quickest: str | None
    """Of yoloprune's variants that end at or above the peer on both splits."""
    time_share: float | None
    best: str | None
    """Of yoloprune's variants that take no longer than the peer."""
    loss: float | None


class Race(BaseModel):
    model: str
    data: str
    machine: str
    versions: dict[str, str]
    entries: dict[str, Entry] = {}
    verdicts: list[Verdict] = []
