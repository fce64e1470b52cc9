import functools

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.models import untrained
from tests.pruning.choices import random_options
from yoloprune.errors import Refused
from yoloprune.pruning.allocation import Options, Ranking, deepest_cut
from yoloprune.pruning.cost import FLOPS, PARAMS, CostModel, count_flops, count_params
from yoloprune.pruning.cut import narrowed
from yoloprune.pruning.goals import Share, Speedup
from yoloprune.pruning.groups import find_families, prunable, removed_bottlenecks
from yoloprune.recipe import Goal, Limits, Prune
from yoloprune.yolo.anatomy import layers, positions


@functools.cache
def planned(name, protect=(), prices=FLOPS):
    model = untrained(name)
    families = find_families(model, protect)
    return families, CostModel(model, families, 640, prices)


@settings(max_examples=40)
@given(
    name=st.sampled_from(["yolov8n.yaml", "yolo11n.yaml"]),
    prices=st.sampled_from([FLOPS, PARAMS]),
    keep=st.floats(0.1, 0.98),
    step=st.sampled_from([4, 8, 16]),
    min_width=st.sampled_from([8, 16, 24]),
    neck=st.sampled_from([0, 0.25, 0.9]),
    seed=st.integers(0, 99),
)
def test_any_reachable_target_is_met_within_two_percent_and_inside_the_limits(
    name, prices, keep, step, min_width, neck, seed
):
    families, cost = planned(name, (), prices)
    rules = Prune(step=step, min_width=min_width, max_cut=Limits(neck=neck))
    assume(cost(deepest_cut(families, rules)) <= keep * cost.full)
    options = random_options(families, rules, seed)
    removed = options.allocate(cost, keep * cost.full)

    assert keep - 0.02 <= cost(removed) / cost.full <= keep
    choice = options.choice(removed)
    for family, count in zip(families, removed, strict=True):
        assert all(len(choice.get(group, ())) == count for group in family.groups), "the halves of a split stay equal"
        limit, width = getattr(rules.max_cut, family.section), family.size - count
        if not width:
            assert family.bottleneck and limit == 0.9
        elif count:
            assert not family.lock and width % step == 0 and width >= min_width and count <= family.size * limit


@pytest.mark.parametrize("name", ["yolo12n.yaml", "yolov8n-faster-gfpn.yaml"])
def test_the_limits_of_a_second_cut_count_from_the_original(name):
    original, rules = untrained(name), Prune(step=4, min_width=4, max_cut=Limits(neck=0.25, head=0.25))
    families = find_families(original)
    once = narrowed(original, random_options(families, rules).choice(deepest_cut(families, rules)))
    assert deepest_cut(find_families(once), rules).any()
    assert not deepest_cut(find_families(once, (), original), rules).any()


def with_useless(layer, channels, settings):
    families, cost = planned("yolov8n.yaml")
    spare = next(family.groups[0] for family in families if family.layers == [layer])
    scores = {group: torch.ones(group.size) for group in prunable(families)}
    scores[spare][channels] = 0
    return spare, cost, Options(families, settings, {g: Ranking.by_score(g, own) for g, own in scores.items()}, 1)


def test_the_channels_that_matter_least_go():
    spare, cost, options = with_useless("model.5", slice(10, 42), Prune())
    choice = options.choice(options.allocate(cost, 0.992 * cost.full))
    assert list(choice) == [spare] and sorted(choice[spare].tolist()) == list(range(10, 42))


@pytest.mark.parametrize(("allowed", "gone"), [(True, ["model.6.m.1"]), (False, [])])
def test_a_bottleneck_goes_whole_where_that_costs_least(allowed, gone):
    _, cost, options = with_useless("model.6.m.1.cv1", slice(None), Prune(bottlenecks=allowed))
    choice = options.choice(options.allocate(cost, 0.968 * cost.full))
    assert [bottleneck.name for bottleneck in removed_bottlenecks(choice)] == gone


@pytest.mark.parametrize("key", ["keep_flops", "keep_params"])
def test_a_target_out_of_reach_is_refused_with_one_that_is_reachable(key):
    model, options = untrained("yolo11n.yaml"), random_options(planned("yolo11n.yaml")[0])
    with pytest.raises(Refused, match=f"{key}=0.001 is out of reach") as refusal:
        Share.of(model, Goal(key, 0.001), 640).check_reachable(model, options)
    offered = float(str(refusal.value).split("keeps ")[1].split(". ")[0])
    small = narrowed(model, options.choice(Share.of(model, Goal(key, offered), 640).search(model, options)))
    count = count_params if key == "keep_params" else functools.partial(count_flops, imgsz=640)
    assert count(small) <= offered * count(model)


def device(original, by_traffic, fixed):
    """The speed-up on an imagined device, whose time goes to arithmetic, to writing values, and to neither."""

    def parts(model):
        area = positions(model, 128)
        return count_flops(model, 128), sum(area[name] * layer.width for name, layer in layers(model).items())

    whole = parts(original)

    def speedup(model):
        flops, traffic = (part / all_of_it for part, all_of_it in zip(parts(model), whole, strict=True))
        return 1 / (fixed + (1 - fixed) * (by_traffic * traffic + (1 - by_traffic) * flops))

    return speedup


@settings(max_examples=6)
@given(wanted=st.floats(1.2, 2.2), by_traffic=st.floats(0, 0.5), fixed=st.floats(0, 0.15))
def test_the_search_for_a_speedup_ends_just_above_it_whatever_the_device(wanted, by_traffic, fixed):
    model, options = untrained("yolov8n.yaml"), random_options(planned("yolov8n.yaml")[0])
    speedup = device(model, by_traffic, fixed)
    removed = Speedup(wanted, 128, lambda: speedup).search(model, options)
    assert wanted <= speedup(narrowed(model, options.choice(removed))) <= 1.12 * wanted


def test_where_memory_is_slow_a_speedup_takes_more_from_the_large_maps():
    model, options = untrained("yolov8n.yaml"), random_options(planned("yolov8n.yaml")[0])
    by_flops, by_traffic = (device(model, share, 0) for share in (0, 1))
    cuts = [
        narrowed(model, options.choice(Speedup(1.3, 128, lambda own=own: own).search(model, options)))
        for own in (by_flops, by_traffic)
    ]
    first, second = ((1 - 1 / by_traffic(small)) / (1 - 1 / by_flops(small)) for small in cuts)
    assert second > 1.1 * first


def test_protected_layers_and_all_that_is_tied_to_them_stay_whole():
    families, cost = planned("yolov8n.yaml", ("1", "model.4.m.0.cv2", "*.cv3.0.*"))
    whole = {name for family in families if family.lock == "protected" for name in family.layers}
    residual = {"model.4.cv1", "model.4.m.0.cv2", "model.4.m.1.cv2"}
    assert whole == {"model.1", *residual, "model.22.cv3.0.0", "model.22.cv3.0.1"}
    options = random_options(families)
    choice = options.choice(options.allocate(cost, 0.4 * cost.full))
    assert not whole & {slot.layer for group in choice for slot in group.outputs}


def test_a_protected_name_that_matches_nothing_is_refused():
    with pytest.raises(Refused, match=r"'model\.99' matches no layer"):
        planned("yolov8n.yaml", ("model.99",))


@pytest.mark.parametrize(("keep", "step", "fine"), [(0.5, None, False), (0.1, None, True), (0.1, 16, False)])
def test_widths_go_in_finer_steps_only_near_the_deepest_cut_and_with_no_step_given(keep, step, fine):
    model = untrained("yolo11n.yaml")
    families = find_families(model)
    removed = Share.of(model, Goal("keep_flops", keep), 192).search(model, random_options(families, Prune(step=step)))
    left = {int(family.size - count) % 16 for family, count in zip(families, removed, strict=True) if count}
    assert left == ({0, 8} if fine else {0})
