"""The one list of the shader variants that search can need. A *variant* is a shader with its settings.

`warm_up` compiles those of an index's own shapes, and scripts/shader_variants.py lists them for every shape.
The tests fail if a search compiles a variant that is not listed here.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._util.sizes import ceil_div
from ...compute.metrics import Metric
from ...compute.shaders import Variant
from ...compute.shapes import Teams, Tile
from ..screening import MAX_SCREENED_DIM
from .codes import Codes
from .launchers.kmeans import assign_settings
from .launchers.search import scoring_teams
from .quantizers import Prefix, Quantizer

# These shaders have no settings.
PLAIN_SHADERS = (
    "ops/gather",
    "search/compact",
    "search/expand_lists",
    "search/top_k",
)


class SearchShape(NamedTuple):
    """All that decides which variants the search of some codes needs."""

    quantizer: Quantizer
    metric: Metric
    half: bool  # True if the rows are float16
    is_centred: bool  # True if a centre is subtracted from the rows
    may_use_fxc: bool  # True if Direct3D's old compiler may compile the shaders, which needs smaller tiles
    workgroup_bytes: int  # The device's workgroup memory, which limits a tile's depth

    @staticmethod
    def from_codes(rows: Codes, metric: Metric, quantizer: Quantizer | None = None) -> SearchShape:
        """Return the shape of a search of ``rows``, with their own quantizer unless another is given."""
        gpu = rows.store.gpu
        return SearchShape(
            quantizer=quantizer or rows.quantizer,
            metric=metric,
            half=rows.store.half,
            is_centred=rows.centre is not None,
            may_use_fxc=gpu.may_use_fxc,
            workgroup_bytes=gpu.workgroup_bytes,
        )

    @property
    def lanes(self) -> int:
        """The number of threads that share one vector before it is encoded."""
        return Teams.for_width(ceil_div(self.quantizer.dim, 4)).lanes


def search_variants(shape: SearchShape, has_lists: bool = True) -> Iterator[Variant]:
    """Yield the variants that a search of this shape can need, for any count of rows and queries.

    Selective filters give any index lists, so ``has_lists`` is False only for a search of centroids.
    """
    quantizer = shape.quantizer
    is_rotated = quantizer.SCREEN == "rabitq"

    yield from ((name, {}) for name in PLAIN_SHADERS)
    if is_rotated:
        yield "quantize/rotate", dict(HALF=False)
    if shape.metric is Metric.COSINE:  # The ingest shader normalizes the queries.
        yield "ops/ingest", dict(LANES=shape.lanes, HALF=False, UNIT=True, TO_HALF=False)
    if quantizer.ENCODER:
        yield _encoder_variant(shape, shape.half)
        yield _encoder_variant(shape, half=False)  # Queries are float32.
    if quantizer.SCORE:
        yield score_variant(shape)

    if quantizer.dim > MAX_SCREENED_DIM:
        return
    can_screen_lists = has_lists and quantizer.SCREEN != "hamming"  # Lists of bits are only scanned.
    if can_screen_lists:
        yield "search/group_by_list", {}
    for tile in quantizer.TILES.usable_tiles(shape.may_use_fxc, shape.workgroup_bytes):
        settings = tile.settings(quantizer.width) | quantizer.settings(shape.metric, shape.half)
        settings["SCREEN"] = quantizer.SCREEN
        settings["CENTRED"] = shape.is_centred and not quantizer.SUBTRACTS_CENTRE
        settings["STAGED"] = quantizer.IS_LOOSE
        if not is_rotated:  # Rotated rows are searched only through their lists.
            yield "search/screen", settings
        if can_screen_lists:
            yield "search/screen_lists", settings


def score_variant(shape: SearchShape) -> Variant:
    """Return the variant of shaders/search/score.wgsl that reads the shape's codes."""
    quantizer = shape.quantizer
    settings = quantizer.settings(shape.metric, shape.half)
    lanes = scoring_teams(quantizer.SCORE, quantizer.width).lanes
    return "search/score", dict(settings, SCORE=quantizer.SCORE, LANES=lanes)


def _encoder_variant(shape: SearchShape, half: bool) -> Variant:
    """Return the variant of the quantizer's encoder that reads float16 if ``half``, and else float32."""
    settings: dict[str, int | str] = dict(CENTRED=shape.is_centred, HALF=half)
    if not isinstance(shape.quantizer, Prefix):
        settings["LANES"] = shape.lanes
    return shape.quantizer.ENCODER, settings


def assignment_variants(shape: SearchShape, tile: Tile) -> Iterator[Variant]:
    """Yield the variants that label float rows with their nearest centroids."""
    for settings in assign_settings(tile, shape.quantizer.width, shape.metric, shape.is_centred, shape.half):
        yield "kmeans/assign", settings
