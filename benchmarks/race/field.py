"""Who takes part. Later contestants get their time from the results of earlier ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmarks.race.record import Entry, Kind
from benchmarks.race.track import Track
from benchmarks.race.verdict import best, means

PEER_EPOCHS = 30
CONTROL_RATE = 5e-4
TRAINING, LOSSES = ("sparsify", "distill"), ("scores", "boxes", "features")
MARGIN = 0.92  # Of a time limit, since an epoch's time varies.


class Contestant(NamedTuple):
    kind: Kind
    keep: float
    variant: str
    seed: int
    run: Callable[[str], dict[str, Any]]
    """Takes the contestant's name."""

    @property
    def name(self) -> str:
        parts = [
            self.kind,
            f"{100 * self.keep:g}" * (self.keep < 1),
            self.variant,
            f"seed{self.seed}" * bool(self.seed),
        ]
        return "-".join(filter(None, parts))


def contestants(
    track: Track, done: dict[str, Entry], goals: Sequence[float], rates: Sequence[float], seeds: Sequence[int]
) -> Iterator[Contestant]:
    """`done` must gain each contestant's entry before the next is asked for."""
    yield Contestant("original", 1, "", 0, lambda _: track.unpruned(1))
    for keep in goals:
        yield Contestant("smaller_images", keep, "", 0, lambda _, keep=keep: track.unpruned(keep))
        for seed in seeds:
            yield from _peers(track, done, keep, rates, seed)
        peer = best(means(done.values(), "peer", keep))
        if peer and keep == max(goals):  # Its peer takes the longest, so this one control is strict for every goal.
            settings = {"keep": 1, "lr0": CONTROL_RATE, "time": peer.seconds / 3600, "close_mosaic": 2}
            yield Contestant("trained_on", keep, "", 0, partial(track.by_ultralytics, **settings))
        for seed in seeds:
            for variant, settings in _variants(done, keep, peer):
                settings = {"target.keep_flops": keep, "seed": seed} | settings
                yield Contestant("yoloprune", keep, variant, seed, partial(track.by_yoloprune, settings=settings))


def _peers(
    track: Track, done: dict[str, Entry], keep: float, rates: Sequence[float], seed: int
) -> Iterator[Contestant]:
    """At each rate, and then with distillation at the best one."""

    def peer(rate: float, distilled: bool) -> Contestant:
        settings = {"keep": keep, "epochs": PEER_EPOCHS, "lr0": rate, "seed": seed, "distill_model": distilled}
        variant = f"lr{rate:g}" + "-distilled" * distilled
        return Contestant("peer", keep, variant, seed, partial(track.by_ultralytics, **settings))

    yield from (peer(rate, False) for rate in rates)
    if better := best(one for one in means(done.values(), "peer", keep) if not one.settings["distill_model"]):
        yield peer(better.settings["lr0"], True)


def _variants(done: dict[str, Entry], keep: float, peer: Entry | None) -> Iterator[tuple[str, dict[str, Any]]]:
    def ours(variant: str) -> Entry | None:
        return next((entry for entry in means(done.values(), "yoloprune", keep) if entry.variant == variant), None)

    yield from ((preset, {"preset": preset}) for preset in ("oneshot", "default", "slimming"))
    default, oneshot = ours("default"), ours("oneshot")
    if not (peer and default and oneshot):
        return
    yield "quarter-time", epochs_for(MARGIN * peer.seconds / 4, default, ["distill"], oneshot.seconds)
    yield "peer-time", (epochs := epochs_for(MARGIN * peer.seconds, default, TRAINING))
    if whole := ours("peer-time"):
        yield "no-sparsify", epochs_for(whole.seconds, whole, ["distill"], oneshot.seconds)
        yield from ((f"no-{loss}", epochs | {f"distill.{loss}": 0}) for loss in LOSSES)
        untaught = {f"distill.{loss}": 0 for loss in LOSSES}
        yield "no-teacher", epochs | untaught
        if quicker := ours("no-teacher"):
            yield "no-teacher-longer", epochs_for(whole.seconds, quicker, TRAINING) | untaught


def epochs_for(seconds: float, like: Entry, stages: Sequence[str], fixed: float | None = None) -> dict[str, int]:
    """The epochs of `like` in these stages, scaled so that a job which trains in no others takes about this long.

    `fixed` is the time outside epochs, if it is not that of `like`.
    """
    fixed = fixed or like.seconds - sum(like.epoch_seconds.values())
    scale = (seconds - fixed) / sum(like.epoch_seconds[stage] for stage in stages)
    return {
        f"{stage}.epochs": max(1, round(scale * count)) if stage in stages else 0
        for stage, count in like.epochs.items()
    }
