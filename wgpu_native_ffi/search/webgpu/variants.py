"""The one list of the shader variants that search can need.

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


class Shape(NamedTuple):
    """All that decides which variants the search of some codes needs."""

    quantizer: Quantizer
    metric: Metric
    half: bool  # True if the rows are float16
    is_centred: bool
    may_use_fxc: bool
    workgroup_bytes: int

    @staticmethod
    def of(rows: Codes, metric: Metric, quantizer: Quantizer | None = None) -> Shape:
        gpu = rows.store.gpu
        quantizer = quantizer or rows.quantizer
        return Shape(
            quantizer, metric, rows.store.half, rows.centre is not None, gpu.may_use_fxc, gpu.workgroup_bytes
        )

    @property
    def lanes(self) -> int:
        """The threads that share one of the vectors, before it is encoded."""
        return Teams.of(ceil_div(self.quantizer.dim, 4)).lanes


def search_variants(shape: Shape, has_lists: bool = True) -> Iterator[Variant]:
    """Yield those for any count of rows and queries. Selective filters give any index lists."""
    quantizer = shape.quantizer
    is_rotated = quantizer.SCREEN == "rabitq"
    yield from ((name, {}) for name in PLAIN_SHADERS)
    if is_rotated:
        yield "quantize/rotate", dict(HALF=False)
    if shape.metric is Metric.COSINE:  # This normalizes the queries.
        yield "ops/ingest", dict(LANES=shape.lanes, HALF=False, UNIT=True, TO_HALF=False)
    if quantizer.ENCODER:
        yield _encoder_variant(shape, shape.half)
        yield _encoder_variant(shape, half=False)  # Queries are float32.
    if quantizer.SCORE:
        yield score_variant(shape)
    if quantizer.dim > MAX_SCREENED_DIM:
        return
    screens_lists = has_lists and quantizer.SCREEN != "hamming"  # Lists of bits are only scanned.
    if screens_lists:
        yield "search/group_by_list", {}
    for tile in quantizer.TILES.usable(shape.may_use_fxc, shape.workgroup_bytes):
        settings = tile.settings(quantizer.width) | quantizer.settings(shape.metric, shape.half)
        settings["SCREEN"] = quantizer.SCREEN
        settings["CENTRED"] = shape.is_centred and not quantizer.SUBTRACTS_CENTRE
        settings["STAGED"] = quantizer.IS_LOOSE
        if not is_rotated:  # Rotated rows are searched only through their lists.
            yield "search/screen", settings
        if screens_lists:
            yield "search/screen_lists", settings


def score_variant(shape: Shape) -> Variant:
    quantizer = shape.quantizer
    lanes = scoring_teams(quantizer.SCORE, quantizer.width).lanes
    return "search/score", dict(
        quantizer.settings(shape.metric, shape.half), SCORE=quantizer.SCORE, LANES=lanes
    )


def _encoder_variant(shape: Shape, half: bool) -> Variant:
    settings: dict[str, int | str] = dict(CENTRED=shape.is_centred, HALF=half)
    if not isinstance(shape.quantizer, Prefix):
        settings["LANES"] = shape.lanes
    return shape.quantizer.ENCODER, settings


def assignment_variants(shape: Shape, tile: Tile) -> Iterator[Variant]:
    """Yield those that label float rows with their nearest centroids."""
    for settings in assign_settings(tile, shape.quantizer.width, shape.metric, shape.is_centred, shape.half):
        yield "kmeans/assign", settings
