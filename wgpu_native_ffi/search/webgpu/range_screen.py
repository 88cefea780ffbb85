"""A shorter prefix for the length of one long range search, such as that of `pairs`.

An index's prefix is as long as top-k searches need. A tight radius rules rows out with far fewer components.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ..keys import unpack
from ..request import SearchRequest
from .codes import Codes
from .plan import ScreenChoice
from .prefix import shorten_prefix
from .quantizers import Prefix
from .screens import ScreenChooser


@contextmanager
def hold_range_screen(screen_chooser: ScreenChooser, request: SearchRequest) -> Iterator[SearchRequest]:
    """Provide the request with codes that suit its cutoff, if there are better ones and they fit.

    The searcher must be current, and stay so within the ``with``.
    """
    rows = screen_chooser.rows
    prefix = screen_chooser.prefix.quantizer if screen_chooser.prefix else None
    with ExitStack() as cleanup:
        if isinstance(prefix, Prefix) and not request.nprobe:
            [threshold], _ = unpack(np.array([request.cutoff]), request.metric)
            shorter = shorten_prefix(prefix, rows.store, request.metric, threshold)
            if shorter:
                codes = Codes(rows.store, shorter, is_cache=True)
                if rows.store.gpu.run_job(codes.hold, rows.centre, cleanup):
                    request = request._replace(screen=ScreenChoice(codes, estimates_thresholds=True))
        yield request
