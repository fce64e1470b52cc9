"""mAP on val against wall time, with a panel for each goal."""

from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.race.record import Race

COLOURS = {"yoloprune": "Blues", "peer": "Oranges", "trained_on": "Greys"}
MARGIN = 6  # Points that are shown under the worst result.


def draw(race: Race, path: Path) -> None:
    entries = list(race.entries.values())
    goals = sorted({entry.keep for entry in entries if entry.kind != "original"}, reverse=True)
    original = race.entries["original"].val
    figure = Figure(figsize=(6 * len(goals), 5.5), layout="constrained")
    for keep, panel in zip(goals, figure.subplots(1, len(goals), squeeze=False)[0], strict=True):
        panel.axhline(original, color="black", linewidth=1, label="original")
        for kind, colours in COLOURS.items():
            runs = [entry for entry in entries if (entry.kind, entry.keep) == (kind, keep)]
            variants = list(dict.fromkeys(run.variant for run in runs))
            for run in runs:
                colour = colormaps[colours](0.95 - 0.6 * variants.index(run.variant) / len(variants))
                label = f"{kind.replace('_', ' ')} {run.variant}" if run.seed == runs[0].seed else None
                minutes, scores = zip(
                    *((at / 60, score) for at, score in [*run.curve, (run.seconds, run.val)]), strict=True
                )
                panel.plot(minutes, scores, color=colour, marker="o", markevery=[-1], label=label)
        panel.set(title=f"{race.model}, {keep:.0%} of the FLOPs", xlabel="minutes", ylabel="mAP50-95 on val")
        panel.set_xlim(left=0)
        ends = [entry.val for entry in entries if entry.keep == keep and entry.kind in COLOURS]
        panel.set_ylim(max(0, min([original, *ends]) - MARGIN), max([original, *ends]) + MARGIN / 3)
        panel.grid(alpha=0.3)
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, fontsize="small", frameon=False)
    figure.savefig(path, dpi=90)
