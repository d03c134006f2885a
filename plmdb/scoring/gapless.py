"""Scan plain letters with many profiles at once, for each pair's best gapless match."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.kernels.forward import GAP_COLUMNS
from plmdb.kernels.gapless import EMPTY, LANE_POSITIONS, TILE, scan_tiles
from plmdb.kernels.products import aligned_zeros
from plmdb.kernels.simd import BYTE_LANES, TABLE_WORDS
from plmdb.scoring.predicted import NAT, PredictedProfile
from plmdb.storage.checked import frozen, readable

GAPLESS_NAT = 8  # so a byte holds 32 nats
_PADDING = 2  # positions that score EMPTY end any match, so that none runs on into the next piece
_LONGEST_PIECE, _OVERLAP = TILE - _PADDING, 48


def _pieces(profile: PredictedProfile) -> list[NDArray[Any]]:
    """A long profile is cut by its own length, so that its scores do not depend on the others."""
    scores = np.rint(profile.scores * (GAPLESS_NAT / NAT)).clip(EMPTY, 127)
    scores[:, GAP_COLUMNS] = EMPTY
    starts = range(0, max(len(scores) - _OVERLAP, 1), _LONGEST_PIECE - _OVERLAP)
    return [scores[start : start + _LONGEST_PIECE] for start in starts]


def _packed(sizes: Sequence[int]) -> list[list[int]]:
    """Which pieces share each tile: the largest first, each into the first tile with enough lanes."""
    tiles: list[list[int]] = []
    free = np.full(len(sizes), BYTE_LANES)
    for piece in sorted(range(len(sizes)), key=lambda piece: -sizes[piece]):
        tile = int((free >= sizes[piece]).argmax())
        if tile == len(tiles):
            tiles.append([])
        tiles[tile].append(piece)
        free[tile] -= sizes[piece]
    return tiles


class GaplessScanner:
    """Serves any number of threads."""

    def __init__(self, profiles: Sequence[PredictedProfile]) -> None:
        cut = [(owner, piece) for owner, profile in enumerate(profiles) for piece in _pieces(profile)]
        sizes = [-(-(len(piece) + _PADDING) // LANE_POSITIONS) for _, piece in cut]
        packed = _packed(sizes)
        positions = np.full((len(packed), TILE, TABLE_WORDS), EMPTY, np.int8)
        self._masks, self._owners = np.full((len(cut), BYTE_LANES), EMPTY, np.int8), list[int]()
        for tile, pieces in enumerate(packed):
            lane = 0
            for owner, piece, size in ((*cut[i], sizes[i]) for i in pieces):
                positions[tile, lane * LANE_POSITIONS :][: len(piece)] = piece
                self._masks[len(self._owners), lane : lane + size] = 127
                self._owners.append(owner)
                lane += size
        self._tiles = aligned_zeros((len(packed), TABLE_WORDS, LANE_POSITIONS, BYTE_LANES), np.int8)
        self._tiles[:] = positions.reshape(len(packed), BYTE_LANES, LANE_POSITIONS, -1).transpose(0, 3, 2, 1)
        self._first_masks, self._count = np.cumsum([0, *map(len, packed)]), len(profiles)

    def scores(self, letters: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.uint8]:
        """[profile, target], in GAPLESS_NATs, for the targets that lie between these offsets."""
        (letters,) = readable(offsets[:-1], offsets[1:], letters)
        of_pieces, scores = (np.zeros((rows, len(offsets) - 1), np.uint8) for rows in (len(self._owners), self._count))
        scan_tiles(self._tiles, self._masks, self._first_masks, letters, frozen(offsets), of_pieces)
        for owner, of_piece in zip(self._owners, of_pieces, strict=True):
            np.maximum(scores[owner], of_piece, out=scores[owner])
        return scores
