import pytest
from helpers import wait_until

import tenure
from tenure import util
from tenure.util.scheduling_strategies import PlacementGroupSchedulingStrategy

pytestmark = pytest.mark.usefixtures("cluster")


@tenure.remote
def get_group(depth=0):
    if depth > 0:
        return tenure.get(get_group.remote(depth - 1))
    return util.get_current_placement_group()


def wait_for_available_cpus(expected):
    wait_until(lambda: tenure.available_resources().get("CPU", 0) == expected)


def test_tasks_and_captured_children_run_in_the_group():
    group = util.placement_group([{"CPU": 1}, {"CPU": 1}])
    assert tenure.get(group.ready()) == group
    for captures, expected in [(True, group), (False, None)]:
        strategy = PlacementGroupSchedulingStrategy(group, -1, captures)
        assert tenure.get(get_group.options(scheduling_strategy=strategy).remote(1)) == expected
    table = util.placement_group_table(group)
    assert table["state"] == "CREATED"
    assert table["bundles"] == {0: {"CPU": 1}, 1: {"CPU": 1}}
    util.remove_placement_group(group)


def test_unnamed_group_ends_with_its_last_handle():
    group = util.placement_group([{"CPU": 3}])
    wait_for_available_cpus(1)
    del group
    wait_for_available_cpus(4)


def test_named_group_lasts_until_it_is_removed():
    assert util.placement_group([{"CPU": 3}], name="gang").wait()
    group = util.get_placement_group("gang")
    assert group.bundle_specs == [{"CPU": 3}]
    util.remove_placement_group(group)
    wait_for_available_cpus(4)
    with pytest.raises(ValueError, match="gang"):
        util.get_placement_group("gang")


def test_group_that_fits_no_node_stays_pending():
    group = util.placement_group([{"absent": 1}])
    assert not group.wait(0.01)
    assert util.placement_group_table()[group.id.hex()]["state"] == "PENDING"
    util.remove_placement_group(group)


@pytest.mark.parametrize("bundles", [[], [{}], [{"CPU": 0}], [{"CPU": -1}], {"CPU": 1}])
def test_invalid_bundles_are_rejected(bundles):
    with pytest.raises(ValueError, match="Invalid bundle"):
        util.placement_group(bundles)
