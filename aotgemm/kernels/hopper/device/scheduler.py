"""Decides which tiles of D, and which range of K, a CTA works on.

A *cluster tile* is the rectangle of D that the tiles of one cluster cover together. The cluster
tiles are numbered, and in wave w, cluster c takes number c + w * (the number of clusters). In a
call that relays its last tiles, `relay_schedule.py` assigns those.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int32

from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta, Flag
from aotgemm.kernels.hopper.device.flow import ceil_div, divide, loop, select, unless, when
from aotgemm.kernels.hopper.device.groups import Group, find_group
from aotgemm.kernels.hopper.device.relay_schedule import RelaySchedule, relay_schedule
from aotgemm.kernels.hopper.early_fetch import fetches_early


class KRange(NamedTuple):
    """The k-tiles that a CTA multiplies for one tile."""

    first: Int32  # the first one's number in K
    length: Int32  # how many they are
    position: Int32  # the first one's position in the ring


class Assignment(NamedTuple):
    """One tile that a CTA has to compute, or one leg of a relayed tile."""

    wave: Int32  # how many tiles the CTA had before this one
    m: Int32  # the tile's first row of D
    n: Int32  # its first column of D
    batch: Int32  # the number of its matrix in a batch, or of its group
    m_end: Int32  # where the rows of that matrix or group end; in a flex tile, where the tile's do
    clusters_m: Int32  # how many cluster tiles cover the rows of that matrix or group
    k: KRange
    # This is false for the first leg of a relayed tile, which has no epilogue.
    finishes: Boolean | bool
    epilogues_before: Int32  # how many epilogues the warpgroup that has this tile ran before it


# The fields of an Assignment that have to be computed for each tile: `m` and `n`, then `batch` in a
# batch or a grouped op, then `m_end` and `clusters_m` in a grouped op.
Location = list[Int32]


class Scheduler:
    """In a grouped op, all 32 lanes of a warp have to use it together."""

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.batching = cta.program.batching
        tile = cta.tile
        self.cluster_rows = cta.tile_m * tile.cluster[0]
        self.clusters_m = ceil_div(cta.m, self.cluster_rows)
        self.clusters_n = ceil_div(cta.n, cta.geometry.out_n * tile.cluster[1])
        first_group = self._find_first_group() if cta.program.grouped else None
        self.waves = self._count_waves(first_group)

        # With split-K, this CTA takes `k_tiles` of the k-tiles, from `first_k_tile` on.
        all_k_tiles = ceil_div(cta.k, tile.k)
        self.first_k_tile = divide(all_k_tiles * cta.rank_k, tile.split_k)[0]
        self.k_tiles = divide(all_k_tiles * (cta.rank_k + 1), tile.split_k)[0] - self.first_k_tile

        self.relay: RelaySchedule | None = None
        if cta.config.can_relay:
            tiles = self.clusters_m * self.clusters_n
            self.relay = relay_schedule(cta, tiles, self.k_tiles, self.waves)
            self.waves = self.relay.waves

        first_location = (
            self._locate_in_group(cta.cluster, first_group)
            if first_group
            else self.locate(Int32(0))
        )
        self._first_location = [ptx.pinned(value) for value in first_location]
        self.first_tile = self._assignment(Int32(0), self._first_location)

    def _find_first_group(self) -> Group:
        """Finds the group of the CTA's first tile. It first waits for the previous kernel, unless
        the caller has promised that the offsets are already written."""
        cta = self.cta
        with when(~cta.has_flag(Flag.STATIC_OFFSETS) if fetches_early(cta.geometry) else True):
            cute.arch.griddepcontrol_wait()
        return self._group_of(cta.cluster)

    def _group_of(self, index: Int32) -> Group:
        """Finds the group of the cluster tile with that number."""
        return find_group(self.cta, divide(index, self.clusters_n)[0])

    def _count_waves(self, first_group: Group | None) -> Int32:
        """How many tiles this CTA gets."""
        cta = self.cta
        clusters_m = self.clusters_m
        if first_group:
            clusters_m = first_group.all_clusters
        elif not cta.config.persistent:
            return Int32(1)
        elif self.batching == "strided":
            clusters_m *= cta.arg("batch")
        remaining = clusters_m * self.clusters_n - cta.cluster
        return divide(remaining + cta.clusters - 1, cta.clusters)[0]

    @contextmanager
    def each_tile(
        self,
        first_wave: Int32 | int = 0,
        stride: int = 1,
        locate: Callable[[Int32], Location] | None = None,
    ) -> Iterator[Assignment]:
        """Runs the body of the `with` for each of the CTA's tiles. If `locate` is given, it
        replaces the method of that name for all waves but wave 0."""
        locate_later = locate or self.locate
        if self.cta.config.persistent:
            with loop(first_wave, self.waves, stride) as wave:
                location = unless(wave == 0, self._first_location, lambda: locate_later(wave))
                yield self._assignment(wave, location)
        else:
            with when(self.waves > first_wave):
                yield self.first_tile

    def _assignment(self, wave: Int32, location: Location) -> Assignment:
        cta = self.cta
        if self.batching == "grouped":
            m, n, batch, m_end, clusters_m = location
        else:
            m, n = location[:2]
            batch = location[2] if self.batching == "strided" else Int32(0)
            m_end = cutlass.min(m + cta.tile_m, cta.m) if cta.tile.flex else cta.m
            clusters_m = self.clusters_m
        return Assignment(
            wave,
            m,
            n,
            batch,
            m_end,
            clusters_m,
            k=self.k_range(wave),
            finishes=self.relay.skipped_at_end(wave) == 0 if self.relay else True,
            epilogues_before=self._epilogues_before(wave),
        )

    def k_range(self, wave: Int32) -> KRange:
        if not self.relay:
            return KRange(self.first_k_tile, self.k_tiles, position=wave * self.k_tiles)
        first = self.relay.skipped_at_start(wave)
        length = self.k_tiles - first - self.relay.skipped_at_end(wave)
        return KRange(
            first, length, position=wave * self.k_tiles - self.relay.skipped_in_earlier_waves(wave)
        )

    def end_position(self) -> Int32:
        """The position in the ring after the CTA's last k-tile."""
        skipped = self.relay.left_to_next + self.relay.left_to_previous if self.relay else 0
        return self.waves * self.k_tiles - skipped

    def _epilogues_before(self, wave: Int32) -> Int32:
        pingpong = self.cta.tile.pingpong
        tiles = wave >> 1 if pingpong else wave
        if not self.relay:
            return tiles
        had_first_leg = self.relay.skipped_in_earlier_waves(wave) > 0
        if pingpong:  # that leg may have been the other warpgroup's
            had_first_leg &= ((wave - self.relay.first_wave) & 1) == 0
        return select(had_first_leg, tiles - 1, tiles)

    def locate(self, wave: Int32) -> Location:
        """Finds the tile that this CTA has in that wave."""
        index = self.cta.cluster + wave * self.cta.clusters
        if self.relay:
            index = self.relay.tile_index(wave, index)
        if self.batching == "none":
            return self._origin(index, self.clusters_m)
        if self.batching == "strided":
            batch, in_matrix = divide(index, self.clusters_m * self.clusters_n)
            return [*self._origin(in_matrix, self.clusters_m), batch]
        return self._locate_in_group(index, self._group_of(index))

    def _locate_in_group(self, index: Int32, group: Group) -> Location:
        clusters_m = cutlass.max(ceil_div(group.end - group.first_row, self.cluster_rows), 1)
        in_group = select(group.end > 0, index - group.clusters_before * self.clusters_n, Int32(0))
        m, n = self._origin(in_group, clusters_m)
        return [group.first_row + m, n, group.number, group.end, clusters_m]

    def _origin(self, index: Int32, clusters_m: Int32) -> list[Int32]:
        """The m and n of this CTA's tile in the cluster tile with that number.

        The numbers run down a band of a few rows of cluster tiles before they move along N, and
        every second band runs backwards along N. So CTAs that run at the same time share rows of A
        and of W, and find them in L2.
        """
        cta, tile = self.cta, self.cta.tile
        band_height = cutlass.min(cta.arg("band"), clusters_m)
        band, in_band = divide(index, band_height * self.clusters_n)
        this_height = cutlass.min(band_height, clusters_m - band * band_height)
        cluster_n, row = divide(in_band, this_height)
        cluster_n = select((band & 1) == 1, self.clusters_n - 1 - cluster_n, cluster_n)
        return [
            ((band * band_height + row) * tile.cluster[0] + cta.rank_m) * cta.tile_m,
            (cluster_n * tile.cluster[1] + cta.rank_n) * cta.geometry.out_n,
        ]
