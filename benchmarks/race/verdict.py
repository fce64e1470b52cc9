"""From the entries of a race to yoloprune's standing against the peer."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from benchmarks.race.record import Entry, Kind, Verdict


def means(entries: Iterable[Entry], kind: Kind, keep: float) -> list[Entry]:
    """One entry for each variant, with the means over its seeds."""
    variants = defaultdict(list)
    for entry in entries:
        if (entry.kind, entry.keep) == (kind, keep):
            variants[entry.variant].append(entry)
    return [
        runs[0].model_copy(update={key: fmean(getattr(run, key) for run in runs) for key in ("val", "test", "seconds")})
        for runs in variants.values()
    ]


def best(entries: Iterable[Entry]) -> Entry | None:
    return max(entries, key=lambda entry: entry.val, default=None)


def verdict(entries: list[Entry], keep: float) -> Verdict | None:
    peers, ours = means(entries, "peer", keep), means(entries, "yoloprune", keep)
    reference, peer = best(one for one in entries if one.kind in ("original", "trained_on")), best(peers)
    if not (reference and peer):
        return None
    level = [entry for entry in ours if entry.val >= peer.val and entry.test >= peer.test]
    quickest = min(level, key=lambda entry: entry.seconds, default=None)
    in_time = best(entry for entry in ours if entry.seconds <= peer.seconds)
    return Verdict(
        keep=keep,
        reference=reference.test,
        peer=peer.variant,
        peer_runs=len(peers),
        peer_seconds=round(peer.seconds),
        peer_loss=round(reference.test - peer.test, 2),
        quickest=quickest and quickest.variant,
        time_share=quickest and round(quickest.seconds / peer.seconds, 3),
        best=in_time and in_time.variant,
        loss=in_time and round(reference.test - in_time.test, 2),
    )
