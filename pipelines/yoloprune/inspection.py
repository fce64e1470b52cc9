"""`yoloprune inspect`: what a model costs, what can be cut, and how far."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from yoloprune.compute import Compute
from yoloprune.pruning import gammas
from yoloprune.pruning.allocation import allowed_widths, deepest_cut, finest
from yoloprune.pruning.cost import CostModel, count_flops, count_params, flops_by_layer
from yoloprune.pruning.groups import find_families
from yoloprune.recipe import GOALS, Inspection, Recipe, Target
from yoloprune.sources import read_model
from yoloprune.stages.prepare import open_model
from yoloprune.stages.trial import trial_cut
from yoloprune.yolo.anatomy import image_size, layers


def print_inspection(settings: Inspection) -> None:
    content = read_model(settings.model)
    compute = Compute.start("cpu", amp=False)
    model = open_model(content, settings.model)
    imgsz, families = image_size(model, settings.imgsz), find_families(model, settings.prune.protect)
    flops, cost = flops_by_layer(model, imgsz), CostModel(model, families, imgsz)
    sparsity = gammas.sparsity(model, gammas.prunable_masks(model, families))

    removable: dict[str, int] = defaultdict(int)
    locks: dict[str, str] = {}
    for family in families:
        spare = family.size - min(filter(None, allowed_widths(family, finest(settings.prune))))
        for slot in (slot for group in family.groups for slot in group.outputs):
            removable[slot.layer] += spare
            locks[slot.layer] = family.lock or ("" if removable[slot.layer] else "at its smallest width")

    table = Table("Layer", "Section", box=None, pad_edge=False)
    for title in ("Channels", "Fewest", "Params", "MFLOPs", "Share", "Dead gammas"):
        table.add_column(title, justify="right")
    table.add_column("Locked")
    for name, layer in layers(model).items():
        width = layer.width
        table.add_row(
            Text(name),
            layer.section,
            str(width),
            str(width - removable[name]),
            f"{count_params(model.get_submodule(name)):,}",
            f"{flops[name] / 1e6:,.1f}",
            f"{flops[name] / cost.full:.1%}",
            f"{sparsity.layers[name]:.0%}" if name in sparsity.layers else "",
            Text(locks.get(name, "inside a block that cannot be followed")),
        )
    console = Console(markup=False, highlight=False, soft_wrap=True)
    console.width = max(console.width, 160)
    console.print(table)
    deepest = cost(deepest_cut(families, finest(settings.prune))) / cost.full
    by_section = ", ".join(f"{section} {share:.1%}" for section, share in sparsity.sections.items())
    console.print(
        f"\n{len(model.names)} classes, {count_params(model):,} parameters, "
        f"{cost.full / 1e9:.2f} GFLOPs at {imgsz} px\n"
        f"Gammas under 1e-3: {sparsity.overall:.1%} ({by_section})\n"
        f"Deepest cut: keeps {deepest:.1%} of the FLOPs"
    )
    # Only a target that the user gave is refused for being out of reach.
    asked = any(getattr(settings.target, key) for key in GOALS)
    target = settings.target if asked else Target(smallest=True)
    recipe = Recipe(model="the model", data="no data", target=target).model_copy(update={"prune": settings.prune})
    small = trial_cut(model, families, recipe, imgsz, compute)
    console.print(
        f"Trial cut: keeps {count_flops(small, imgsz) / cost.full:.1%} of the FLOPs and "
        f"{count_params(small) / count_params(model):.1%} of the parameters; it saves, reloads and runs"
    )
