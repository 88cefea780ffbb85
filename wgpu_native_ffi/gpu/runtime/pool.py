"""The VRAM budget that every allocation passes through, and the pool of idle buffers.

Python raises an interrupt only at a call or a loop's end. Figures that must change together do so with
neither between them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from weakref import WeakMethod

from ..._util.locks import SharedLock
from ..._util.sizes import round_up
from ...errors import InputError, OutOfMemoryError
from ...native import lib
from .budget import DEFAULT_BUDGET, Budget
from .context import Context
from .resources import GENERAL, RECEIPT_BYTES, STAGING, Allocation, Block, Span, largest_given, try_create

# Idle buffers beyond these go back to the driver, oldest first. The last result to be closed does not
# count, however large: a loop needs that size again, and allocating costs more than most operations.
MAX_POOLED_BYTES = 512 * 2**20
MAX_POOLED_BLOCKS = 256
MIN_POOLED_BYTES = 256
MAX_JOB_BYTES = 2**30
MAX_JOB_ATTEMPTS = 8

T = TypeVar("T")
_BLOCK = attrgetter("block")


class Memory(NamedTuple):
    """A device's memory in bytes. ``peak`` is the most that ``in_use + pooled`` has been."""

    budget: int
    in_use: int
    pooled: int
    peak: int


def _whole_words(nbytes: int, usage: int) -> int:
    """Copies move whole words, and an empty binding aborts. A staging buffer is never bound."""
    return max(round_up(nbytes, 4), 0 if usage == STAGING else 4)


class Pool:
    """``wait`` is the queue's, which holds the pool."""

    def __init__(self, context: Context, wait: WeakMethod[Callable[[], None]]) -> None:
        self._context, self._wait = context, wait
        self.budget = Budget(context.info, DEFAULT_BUDGET)
        self.largest = context.limits["max_buffer_size"] // 4 * 4
        self.largest_staging = self.largest - RECEIPT_BYTES
        self._held = self._pooled = self._peak = 0
        # Oldest first. True: anyone may take it. False: its owner wants its contents back, if it survives.
        self._idle: dict[Block, bool] = {}
        # Caches that are costly to make again. They count as pooled, of any size, and go last.
        self._unpinned: dict[Block, None] = {}
        self._unpinned_bytes = 0
        self._jobs = SharedLock()
        self._recycled: Block | None = None

    def start(self, cap: int) -> None:
        """Set the budget, and forget what opening the device has used."""
        self._context.collect()
        self._free_pooled()
        self.budget, self._peak = Budget(self._context.info, cap), 0

    def run_job(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work``, which sizes its scratch memory by what is `available`.

        If the GPU turns out to have less memory than that, ``work`` is called again, so it must be safe to
        repeat after an `OutOfMemoryError`. Threads' jobs run side by side while there is plenty for all, and
        otherwise take turns.
        """
        budget = self.budget
        if budget.limit < budget.cap and budget.is_stale():
            self._read_limit()
        has_looked, attempts = False, 1
        while True:
            planned = budget.limit
            try:
                return self._jobs.read(self._await_turn, work, *arguments)
            except OutOfMemoryError as error:
                has_shrunk, needed = budget.limit < planned, error.needed
                if not budget.is_short or attempts == MAX_JOB_ATTEMPTS or (has_looked and not has_shrunk):
                    raise
            if not has_shrunk:
                if needed <= self._unpinned_bytes:  # The work may have pinned the caches in its way.
                    self._free_pooled()
                self.refresh_limit()
                has_looked = True
            attempts += 1

    def refresh_limit(self) -> None:
        """Other programs may have freed memory since, and what we free is released only after its work."""
        if (wait := self._wait()) and not self._context.is_mid_call():
            wait()
        self.budget.forget_refusal()
        self._read_limit()

    def restore(self, limit: int, work: Callable[[], None]) -> None:
        """A job that takes back what it had under that earlier ``limit``. Only the driver can refuse."""
        try:
            self.budget.min_limit = limit
            self._read_limit()
            self.run_job(work)
        finally:
            self.budget.min_limit = 0

    def _read_limit(self) -> None:
        with self._context.lock:
            self._context.enter()
            on_host = sum(block.size for block in self._idle if block.usage == STAGING)
            self.budget.read(self._held - on_host, self._held - self._pooled)
            self._evict_for(0)

    def _await_turn(self) -> None:
        running = len(self._jobs.readers)
        if running and self.available - self._unpinned_bytes < (running + 1) * MAX_JOB_BYTES:
            self._jobs.wait_for_readers()

    def report(self) -> Memory:
        with self._context.lock:
            if self._context.closed:
                return Memory(self.budget.cap, 0, 0, self._peak)
            self._context.collect()
            return Memory(self.budget.cap, self._held - self._pooled, self._pooled, self._peak)

    @property
    def available(self) -> int:
        if self._context.dropped:
            self.report()
        return self.budget.limit - self._held + self._pooled

    def allocate(
        self, nbytes: int, usage: int = GENERAL, texture: Any = None, label: str | None = None
    ) -> Block:
        """A new block, which reads as zeros. With the descriptor of a ``texture``, it is that."""
        size = _whole_words(nbytes, usage)
        try:
            return self._allocate(size, usage, texture, label)
        except OutOfMemoryError:
            if not self.budget.is_short:
                raise
        self.refresh_limit()
        return self._allocate(size, usage, texture, label)

    def _allocate(self, size: int, usage: int, texture: Any, label: str | None) -> Block:
        with self._context.lock:
            self._context.enter()
            if self.budget.is_stale_after(size):
                self._read_limit()
            if size > self.available:
                raise self.refusal(size)
            if size > self.largest and not texture:
                raise self.refusal(size, f"But one buffer holds at most {self.largest:,} (max_buffer_size).")
            self._evict_for(size)
            handle = self._create(size, usage, texture, label)
            block = self._block(handle, size, usage)
            block.label = label
            block.allocation.handle, block.allocation.size, self._held = handle, size, self._held + size
            self._peak = max(self._peak, self._held)
            return block

    def wrap(self, handle: Any, nbytes: int) -> Block:
        """A host's buffer. It takes none of the budget, and freeing it only drops our reference."""
        context = self._context
        with context.lock:
            context.enter()
            if context.owns(handle):
                raise InputError(
                    "The handle is that of one of this device's own Buffers. Use that, or a view."
                )
            size, needed = lib.wgpuBufferGetSize(handle), _whole_words(nbytes, GENERAL)
            if size < needed:
                raise InputError(f"The buffer has {size:,} bytes, but that shape and dtype need {needed:,}.")
            block = self._block(handle, size, lib.wgpuBufferGetUsage(handle))
            block.require_usage("Storage")
            lib.wgpuBufferAddRef(handle)
            # Owned under a key of its own, since one buffer may be wrapped many times.
            block.allocation.handle = context.own(object(), lambda _: lib.wgpuBufferRelease(handle))
            return block

    def _block(self, handle: Any, size: int, usage: int) -> Block:
        """It is freed if it is dropped, which is how an interrupt at any moment leaks nothing."""
        block = Block(self._context, handle, size, usage)
        self._context.watch(block, self._deallocate, block.allocation)
        return block

    def _create(self, size: int, usage: int, texture: Any, label: str | None) -> Any:
        while not (handle := try_create(self._context, size, usage, texture, label)):
            if not self._pooled:
                refused = min(size, self.largest), usage or GENERAL
                self.budget.note_refusal(self._held, largest_given(self._context, *refused))
                raise self.refusal(size)
            self._drain()
        return handle

    @property
    def remedy(self) -> str:
        return (
            "Close other programs that use the GPU"
            if self.budget.is_short
            else "Raise the device's vram_budget"
        )

    def refusal(self, size: int, advice: str | None = None) -> OutOfMemoryError:
        left, advice = self.available, advice or f"{self.remedy}, or close buffers or indexes."
        has = f"the budget has {left:,} of {self.budget.cap:,}"
        if self.budget.is_short:
            has = f"the driver has no room for more than {left:,}, whatever the budget"
        return OutOfMemoryError(f"{size:,} bytes of GPU memory are needed, and {has}. {advice}", size, left)

    def free(self, block: Block) -> None:
        with self._context.lock:
            # By the allocation, which still has its handle if Ctrl-C has ended an earlier call halfway.
            if block.allocation.handle is not None and not self._context.closed:
                self._unpool(block)
                block.handle = None
                self._deallocate(block.allocation)

    def recycle(self, block: Block) -> None:
        """Like `free` for all who hold the block, but its memory waits in the pool."""
        with self._context.lock:
            if block.handle is not None and not self._context.closed:
                heir = self._block(block.handle, block.size, block.usage)
                heir.allocation.handle, heir.allocation.size = block.handle, block.size
                block.handle, block.allocation.handle, block.allocation.size = None, None, 0
                self._recycled = heir
                self.release(heir)

    def _deallocate(self, allocation: Allocation) -> None:
        if self._context.before_change:
            self._context.before_change()
        handle, allocation.handle = allocation.handle, None
        self._held, allocation.size = self._held - allocation.size, 0
        self._context.release(handle)

    def _unpool(self, block: Block) -> None:
        if block in self._idle:
            del self._idle[block]
            self._pooled -= block.size
        elif block in self._unpinned:
            del self._unpinned[block]
            self._pooled, self._unpinned_bytes = self._pooled - block.size, self._unpinned_bytes - block.size

    def _evict(self) -> None:
        self.free(next(iter(self._idle or self._unpinned)))

    def _evict_for(self, size: int) -> None:
        while self._held + size > self.budget.limit:
            self._evict()

    def _drain(self) -> None:
        """Free all the idle blocks or, if there are none, one that is unpinned."""
        self._evict()
        while self._idle:
            self._evict()

    def _free_pooled(self) -> None:
        with self._context.lock:
            for block in (*self._idle, *self._unpinned):
                self.free(block)

    def unpin(self, blocks: Iterable[Block]) -> None:
        """Let these be freed when memory runs short, until `pin` is called. Both need the lock."""
        for block in blocks:
            if block.handle is not None and block not in self._unpinned:
                self._unpinned[block] = None
                self._pooled, self._unpinned_bytes = (
                    self._pooled + block.size,
                    self._unpinned_bytes + block.size,
                )

    def pin(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._unpool(block)

    def acquire(self, nbytes: int, usage: int = GENERAL, exact: bool = False) -> Block:
        """A block of at least this size and of any contents, to `release` after use."""
        size = 1 << (nbytes - 1).bit_length() if nbytes > MIN_POOLED_BYTES else MIN_POOLED_BYTES
        with self._context.lock:
            is_tight = self._held + size > self.budget.limit and size > self.available
            if exact or is_tight or size > self.largest_staging:
                size = _whole_words(nbytes, usage)
            if self._context.dropped or self._context.refusal:
                self._context.enter()
            block = self._acquire_idle(size, usage)
        return block or self.allocate(size, usage)

    def _acquire_idle(self, size: int, usage: int) -> Block | None:
        idle = self._idle
        for block in reversed(idle):
            if block.size == size and block.usage == usage and idle[block]:
                del idle[block]
                self._pooled -= size
                block.acquisitions += 1
                return block
        return None

    def reacquire(self, spans: tuple[Span, ...]) -> bool:
        """Acquire the blocks of these spans, if all of them are idle."""
        with self._context.lock:
            if not all(map(self._idle.get, map(_BLOCK, spans))):
                return False
            for block, _, _ in spans:
                del self._idle[block]
                self._pooled -= block.size
                block.acquisitions += 1
            return True

    def release(self, block: Block, shared: bool = True) -> None:
        """Make a block idle. The queue keeps order, so work that still uses it is no obstacle."""
        with self._context.lock:
            if block.handle is None or self._context.closed:
                return
            if block in self._idle or block in self._unpinned:
                self._unpool(block)
            self._pooled += block.size
            self._idle[block] = shared
            if len(self._idle) > MAX_POOLED_BLOCKS or self._pooled > MAX_POOLED_BYTES:
                self._trim()

    def _trim(self) -> None:
        while len(self._idle) > MAX_POOLED_BLOCKS or (
            self._pooled - self._unpinned_bytes > MAX_POOLED_BYTES and self._is_full()
        ):
            self._evict()

    def _is_full(self) -> bool:
        exempt = self._recycled.size if self._recycled and self._recycled in self._idle else 0
        return self._pooled - self._unpinned_bytes - exempt > MAX_POOLED_BYTES


class Scratch:
    """Pooled spans for the length of a ``with``, for one thread at a time.

    Each use gets the spans of the last if they are free, so that bind groups can be used again.
    """

    __slots__ = ("_pool", "_sizes", "_spans")

    def __init__(self, pool: Pool, sizes: tuple[int, ...]) -> None:
        self._pool, self._sizes = pool, sizes
        self._spans: tuple[Span, ...] = ()

    def __enter__(self) -> tuple[Span, ...]:
        if not (self._spans and self._pool.reacquire(self._spans)):
            self._spans = ()
            try:
                for size in self._sizes:
                    self._spans += (Span(self._pool.acquire(size), 0, size),)
            except BaseException:
                self.__exit__()
                self._spans = ()
                raise
        return self._spans

    def __exit__(self, *_: object) -> None:
        for span in self._spans:
            self._pool.release(span.block)
