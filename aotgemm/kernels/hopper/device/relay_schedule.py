"""Cuts a call's last tiles along K, so that all clusters get the same work and none idles.

This is a form of stream-K that changes no bit of the result. The tiles of the last two waves are
laid end to end, and each cluster takes an equal *run* of their k-tiles. A tile that is cut in two
is *relayed*: one cluster multiplies its *first leg*, and leaves the accumulators in the workspace.
The next cluster loads them, multiplies the *second leg*, and runs the epilogue. So a row's products
are still added in the order of K. `relay.py` moves the accumulators.

A cluster takes the tiles of its run from the last to the first. Here, three clusters share the
tiles a, b, c and d, which have three k-tiles each, and time runs to the right:

    cluster 0:  b0 a0 a1 a2
    cluster 1:  c0 c1 b1 b2
    cluster 2:  d0 d1 d2 c2

A run is at least as long as a tile. So a tile is cut at most once, and a second leg seldom has to
wait. A first leg waits for nothing, and a second leg only for the cluster with the next lower
index. So the clusters need not all run at once, as long as the GPU starts them in the order of
their indexes. CUDA does not promise that order, but GPUs keep it, and stream-K always relies on it.
"""

from typing import NamedTuple

import cutlass
from cutlass import Int32

from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import divide, select, unless


class RelaySchedule(NamedTuple):
    """One cluster's work: a whole tile in each wave before `first_wave`, and then its run."""

    waves: Int32  # how many tiles it works on, whole or in part
    first_wave: Int32  # the wave in which it starts its run, or `waves` if the call does not relay
    last_index: Int32  # the number of the run's last cluster tile, which it takes first
    left_to_next: Int32  # the k-tiles of that tile that it leaves to the next cluster
    left_to_previous: Int32  # the k-tiles of the run's first tile that the previous one multiplies

    def tile_index(self, wave: Int32, usual_index: Int32) -> Int32:
        """The number of the cluster tile in that wave."""
        in_run = wave - self.first_wave
        return select(in_run >= 0, self.last_index - in_run, usual_index)

    def skipped_at_start(self, wave: Int32) -> Int32:
        """The k-tiles that the previous cluster multiplies, of the tile in that wave."""
        return select(wave == self.waves - 1, self.left_to_previous, Int32(0))

    def skipped_at_end(self, wave: Int32) -> Int32:
        """The k-tiles that the next cluster multiplies, of the tile in that wave."""
        return select(wave == self.first_wave, self.left_to_next, Int32(0))

    def skipped_in_earlier_waves(self, wave: Int32) -> Int32:
        """The k-tiles that the next cluster multiplies, of the tiles before that wave."""
        return select(wave > self.first_wave, self.left_to_next, Int32(0))


def relay_schedule(cta: Cta, tiles: Int32, k_tiles: Int32, usual_waves: Int32) -> RelaySchedule:
    """`tiles` counts the call's cluster tiles, and `k_tiles` the k-tiles of each. The argument
    `relay` is null unless the call relays. If it does, there are more tiles than clusters, and K is
    not 0."""
    whole_tiles = RelaySchedule(usual_waves, usual_waves, Int32(0), Int32(0), Int32(0))
    does_not_relay = cta.arg("relay") == 0
    return RelaySchedule(
        *unless(does_not_relay, whole_tiles, lambda: _with_equal_runs(cta, tiles, k_tiles))
    )


def _with_equal_runs(cta: Cta, tiles: Int32, k_tiles: Int32) -> RelaySchedule:
    full_waves, tiles_left = divide(tiles, cta.clusters)
    first_wave = full_waves - 1
    # The first `longer_runs` runs have one k-tile more than the others.
    shortest_run, longer_runs = divide((cta.clusters + tiles_left) * k_tiles, cta.clusters)

    def start_of_run(cluster: Int32) -> Int32:
        return cluster * shortest_run + cutlass.min(cluster, longer_runs)

    first_tile, first_k_tile = divide(start_of_run(cta.cluster), k_tiles)
    last_tile, last_k_tile = divide(start_of_run(cta.cluster + 1) - 1, k_tiles)
    return RelaySchedule(
        waves=first_wave + (last_tile - first_tile + 1),
        first_wave=first_wave,
        last_index=first_wave * cta.clusters + last_tile,
        left_to_next=k_tiles - 1 - last_k_tile,
        left_to_previous=first_k_tile,
    )
