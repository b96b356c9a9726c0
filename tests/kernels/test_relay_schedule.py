"""Runs the kernel's own schedule for relayed tiles on Python's integers."""

from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

relay_schedule = pytest.importorskip("aotgemm.kernels.hopper.device.relay_schedule")

ON_INTEGERS = {
    "Int32": int,
    "cutlass": SimpleNamespace(min=min),
    "divide": divmod,
    "select": lambda condition, yes, no: yes if condition else no,
    "unless": lambda condition, known, compute: known if condition else compute(),
}


def k_tiles_in_order(cluster, clusters, tiles, k_tiles):
    """Returns the tile and the k-tile of each position in the cluster's ring."""
    cta = SimpleNamespace(cluster=cluster, clusters=clusters, arg=lambda kind: 256)
    order = []
    with mock.patch.multiple(relay_schedule, **ON_INTEGERS):
        schedule = relay_schedule.relay_schedule(cta, tiles, k_tiles, usual_waves=None)
        for wave in range(schedule.waves):
            assert len(order) == wave * k_tiles - schedule.skipped_in_earlier_waves(wave)
            tile = schedule.tile_index(wave, usual_index=cluster + wave * clusters)
            leg = range(schedule.skipped_at_start(wave), k_tiles - schedule.skipped_at_end(wave))
            assert leg
            order += [(tile, k_tile) for k_tile in leg]
    return order


def test_the_example_in_the_docstring():
    for cluster in range(3):
        order = k_tiles_in_order(cluster, clusters=3, tiles=4, k_tiles=3)
        names = " ".join(f"{'abcd'[tile]}{k_tile}" for tile, k_tile in order)
        assert f"cluster {cluster}:  {names}\n" in relay_schedule.__doc__


@given(clusters=st.integers(1, 20), more_tiles=st.integers(1, 70), k_tiles=st.integers(1, 30))
def test_each_k_tile_is_multiplied_once_and_after_the_one_before(clusters, more_tiles, k_tiles):
    tiles = clusters + more_tiles
    orders = [k_tiles_in_order(index, clusters, tiles, k_tiles) for index in range(clusters)]
    lengths = [len(order) for order in orders]
    assert sum(lengths) == tiles * k_tiles
    assert max(lengths) - min(lengths) <= 1

    places = {
        step: (cluster, time)
        for cluster, order in enumerate(orders)
        for time, step in enumerate(order)
    }
    assert set(places) == {(tile, k_tile) for tile in range(tiles) for k_tile in range(k_tiles)}
    for (tile, k_tile), (cluster, time) in places.items():
        if k_tile > 0:
            cluster_before, time_before = places[tile, k_tile - 1]
            assert time_before < time
            assert cluster_before in (cluster, cluster - 1)
