"""The VRAM budget that every allocation passes through, and the pool of idle buffers.

Python raises an interrupt only at a call or a loop's end. Figures that must change together do so with
neither between them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from ..errors import InputError, OutOfMemoryError
from ..locks import SharedLock
from ..native import ffi, lib
from ..sizes import power_of_two_above, round_up
from . import ahead
from .context import Context
from .spans import GENERAL, Block, Share, Span

# Idle buffers beyond these go back to the driver, oldest first. The last result to be closed does not
# count, however large: a loop needs its like again, and allocating costs more than most operations.
MOST_POOLED_BYTES = 512 * 2**20
MOST_POOLED_BLOCKS = 256
SMALLEST_POOLED = 256
MOST_JOB_BYTES = 2**30

T = TypeVar("T")
_BLOCK = attrgetter("block")


class Memory(NamedTuple):
    """A device's memory in bytes. ``peak`` is the most that ``in_use + pooled`` has been."""

    budget: int
    in_use: int
    pooled: int
    peak: int


def _destroy(handle: Any) -> None:
    lib.wgpuBufferDestroy(handle)  # A release alone leaves the memory to any bind group that names it.
    lib.wgpuBufferRelease(handle)


class Pool:
    def __init__(self, context: Context, budget: int) -> None:
        self._context = context
        self.budget = budget
        self.largest = context.limits["max_buffer_size"] // 4 * 4
        self._held = self._pooled = self._peak = 0
        # Oldest first. True: anyone may take it. False: its owner wants its contents back, if it survives.
        self._idle: dict[Block, bool] = {}
        # Caches that are costly to make again. They count as pooled, of any size, and go last.
        self._spare: dict[Block, None] = {}
        self._spare_bytes = 0
        self._jobs = SharedLock()
        self._recycled: Block | None = None

    def job(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work``, which sizes its scratch memory by what is `available`.

        Threads' jobs run side by side while there is plenty for all, and otherwise take turns.
        """
        return self._jobs.read(self._await_turn, work, *arguments)

    def _await_turn(self) -> None:
        running = len(self._jobs.readers)
        if running and self.available - self._spare_bytes < (running + 1) * MOST_JOB_BYTES:
            self._jobs.wait_for_readers()

    def report(self) -> Memory:
        with self._context.lock:
            if self._context.closed:
                return Memory(self.budget, 0, 0, self._peak)
            self._context.collect()
            return Memory(self.budget, self._held - self._pooled, self._pooled, self._peak)

    @property
    def available(self) -> int:
        if self._context.dropped:
            self.report()
        return self.budget - self._held + self._pooled

    def allocate(self, nbytes: int, usage: int = GENERAL) -> Block:
        """A new block, which reads as zeros."""
        # Copies move whole words, and an empty binding aborts.
        size = max(round_up(nbytes, 4), 4)
        with self._context.lock:
            self._context.enter()
            if size > self.available:
                raise self.refusal(size, "Close buffers or indexes, or raise vram_budget.")
            if size > self.largest:
                raise self.refusal(size, f"But one buffer holds at most {self.largest:,} (max_buffer_size).")
            self._make_room(size)
            handle = self._create(size, usage)
            block = self._block(handle, size, usage)
            block.share.handle, block.share.size, self._held = handle, size, self._held + size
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
            size, needed = lib.wgpuBufferGetSize(handle), max(round_up(nbytes, 4), 4)
            if size < needed:
                raise InputError(f"The buffer has {size:,} bytes, but that shape and dtype need {needed:,}.")
            block = self._block(handle, size, lib.wgpuBufferGetUsage(handle))
            block.require_usage("Storage")
            lib.wgpuBufferAddRef(handle)
            # Owned under a key of its own, since one buffer may be wrapped many times.
            block.share.handle = context.own(object(), lambda _: lib.wgpuBufferRelease(handle))
            return block

    def _block(self, handle: Any, size: int, usage: int) -> Block:
        """It is freed if it is dropped, which is how an interrupt at any moment leaks nothing."""
        block = Block(self._context, handle, size, usage)
        self._context.watch(block, self._release, block.share)
        return block

    def _create(self, size: int, usage: int) -> Any:
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": size})
        while True:
            try:
                handle = self._context.calls.wgpuDeviceCreateBuffer(self._context.device, descriptor)
                return self._context.create(handle, _destroy)
            except OutOfMemoryError as error:
                if not self._pooled:
                    raise self.refusal(size, f"But the driver has no room: {error}") from None
                self._drain()

    def refusal(self, size: int, advice: str) -> OutOfMemoryError:
        left = self.available
        message = f"{size:,} bytes of GPU memory are needed, and the budget has {left:,} of {self.budget:,}."
        return OutOfMemoryError(f"{message} {advice}", size, left)

    def free(self, block: Block) -> None:
        with self._context.lock:
            if block.handle is not None and not self._context.closed:
                self._wake(block)
                block.handle = None
                self._release(block.share)

    def recycle(self, block: Block) -> None:
        """Like `free` for all who hold the block, but its memory waits in the pool."""
        with self._context.lock:
            if block.handle is not None and not self._context.closed:
                heir = self._block(block.handle, block.size, block.usage)
                heir.share.handle, heir.share.size = block.handle, block.size
                block.handle, block.share.handle, block.share.size = None, None, 0
                self._recycled = heir
                self.give(heir)

    def _release(self, share: Share) -> None:
        ahead.send(self._context)
        handle, share.handle = share.handle, None
        self._held, share.size = self._held - share.size, 0
        self._context.release(handle)

    def _wake(self, block: Block) -> None:
        if block in self._idle:
            del self._idle[block]
            self._pooled -= block.size
        elif block in self._spare:
            del self._spare[block]
            self._pooled, self._spare_bytes = self._pooled - block.size, self._spare_bytes - block.size

    def _evict(self) -> None:
        self.free(next(iter(self._idle or self._spare)))

    def _make_room(self, size: int) -> None:
        while self._held + size > self.budget:
            self._evict()

    def _drain(self) -> None:
        """Free all the idle blocks or, if there are none, one that is spare."""
        self._evict()
        while self._idle:
            self._evict()

    def spare(self, blocks: Iterable[Block]) -> None:
        """Let these be freed when memory runs short, until `need` takes them back. Both need the lock."""
        for block in blocks:
            if block.handle is not None and block not in self._spare:
                self._spare[block] = None
                self._pooled, self._spare_bytes = self._pooled + block.size, self._spare_bytes + block.size

    def need(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._wake(block)

    def take(self, nbytes: int, usage: int = GENERAL, exact: bool = False) -> Block:
        """A block of at least this size and of any contents, to `give` back after use."""
        size = power_of_two_above(nbytes) if nbytes > SMALLEST_POOLED else SMALLEST_POOLED
        with self._context.lock:
            if exact or size > self.largest or (self._held + size > self.budget and size > self.available):
                size = max(round_up(nbytes, 4), 4)
            if self._context.dropped or self._context.refusal:
                self._context.enter()
            return self._take_idle(size, usage) or self.allocate(size, usage)

    def _take_idle(self, size: int, usage: int) -> Block | None:
        idle = self._idle
        for block in reversed(idle):
            if block.size == size and block.usage == usage and idle[block]:
                self._wake(block)
                block.takings += 1
                return block
        return None

    def take_again(self, spans: tuple[Span, ...]) -> bool:
        """Take the blocks of these spans, if all of them are idle."""
        with self._context.lock:
            if not all(map(self._idle.get, map(_BLOCK, spans))):
                return False
            for block, _, _ in spans:
                self._wake(block)
                block.takings += 1
            return True

    def give(self, block: Block, shared: bool = True) -> None:
        """Make a block idle. The queue keeps order, so work that still uses it is no obstacle."""
        with self._context.lock:
            if block.handle is None or self._context.closed:
                return
            self._wake(block)
            self._pooled += block.size
            self._idle[block] = shared
            self._trim()

    def _trim(self) -> None:
        while len(self._idle) > MOST_POOLED_BLOCKS or (
            self._pooled - self._spare_bytes > MOST_POOLED_BYTES and self._is_full()
        ):
            self._evict()

    def _is_full(self) -> bool:
        exempt = self._recycled.size if self._recycled and self._recycled in self._idle else 0
        return self._pooled - self._spare_bytes - exempt > MOST_POOLED_BYTES


class Scratch:
    """Pooled spans for the length of a ``with``, for one thread at a time.

    Each use gets the spans of the last if they are free, so that bind groups can be used again.
    """

    __slots__ = ("_pool", "_sizes", "_spans")

    def __init__(self, pool: Pool, sizes: tuple[int, ...]) -> None:
        self._pool, self._sizes = pool, sizes
        self._spans: tuple[Span, ...] = ()

    def __enter__(self) -> tuple[Span, ...]:
        if not (self._spans and self._pool.take_again(self._spans)):
            self._spans = ()
            try:
                for size in self._sizes:
                    self._spans += (Span(self._pool.take(size), 0, size),)
            except BaseException:
                self.__exit__()
                self._spans = ()
                raise
        return self._spans

    def __exit__(self, *_: object) -> None:
        for span in self._spans:
            self._pool.give(span.block)
