"""Allocates a device's buffers and textures within its budget, and keeps idle ones for reuse.

Every block that the pool has allocated is *held*, and is in one of three states:

- *In use*: someone has allocated or acquired it, and the pool cannot free it.
- *Idle*: it has been released, and waits to be acquired again.
- *Unpinned*: it is a cache that is costly to make again, and its owner pins it before each use.

Idle and unpinned blocks are *pooled*. The pool evicts them to make room, idle blocks first and oldest first.
A block that is evicted or freed has None as its handle, which is how its owner finds out. A block that is
merely garbage-collected is freed too, so an interrupt at any moment leaks nothing.

The device's lock guards all of this state. The totals of held, pooled and unpinned bytes always agree with
the blocks' states, even after Ctrl-C. Python raises an interrupt only at a call or where a loop jumps back,
so neither may come between a change of state and the change of its totals.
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
from .resources import (
    GENERAL_USAGE,
    RECEIPT_BYTES,
    STAGING_USAGE,
    WORD_BYTES,
    Allocation,
    Block,
    Span,
    find_largest_buffer_size,
    try_create,
)

# Idle blocks beyond this total size go back to the driver, oldest first. The last result to be closed or
# dropped, and the last operation's scratch memory, do not count however large they are: a loop needs them
# again, and allocating costs more than most operations.
MAX_IDLE_BYTES = 512 * 2**20
MAX_IDLE_BLOCKS = 256  # Idle blocks beyond this number go back to the driver too.
MIN_ACQUIRED_BYTES = 256  # `Pool.acquire` rounds smaller sizes up to this, so that all can share blocks.

CONCURRENT_JOB_BYTES = 2**30  # Jobs run side by side only while this much memory is free for each of them.
MAX_JOB_ATTEMPTS = 8  # A job that keeps running out of memory is tried at most this many times.

T = TypeVar("T")
_block_of_span = attrgetter("block")


class Memory(NamedTuple):
    """A device's memory use, in bytes. ``peak`` is the most that ``in_use + pooled`` has been."""

    budget: int
    in_use: int
    pooled: int
    peak: int


class Loan:
    """Records which block `Pool.acquire` has given to a Buffer, and its count of acquisitions then."""

    block: Block | None = None
    acquisitions = 0


def _block_size(nbytes: int, usage: int) -> int:
    """Return the size of the smallest block that holds ``nbytes``.

    Copies move whole words, so the size is rounded up. It is at least one word, because an empty binding
    aborts the process. Only a staging buffer may be empty, as it is never bound.
    """
    min_size = 0 if usage == STAGING_USAGE else WORD_BYTES
    return max(round_up(nbytes, WORD_BYTES), min_size)


class Pool:
    """The allocator of one device.

    ``wait_for_queue`` refers to `Queue.wait`. The reference is weak because the queue holds the pool, and the
    device must end as soon as the queue is dropped.
    """

    def __init__(self, context: Context, wait_for_queue: WeakMethod[Callable[[], None]]) -> None:
        self._context = context
        self._wait_for_queue = wait_for_queue
        self.budget = Budget(context.info, DEFAULT_BUDGET)
        self.max_buffer_bytes = context.limits["max_buffer_size"] // WORD_BYTES * WORD_BYTES
        self.max_staging_bytes = self.max_buffer_bytes - RECEIPT_BYTES

        self._held_bytes = 0  # The total size of all blocks, whatever their state.
        self._pooled_bytes = 0  # The total size of the idle and the unpinned blocks.
        self._unpinned_bytes = 0
        self._peak_bytes = 0

        # The idle blocks, oldest first. The value is True if anyone may acquire the block. It is False if the
        # owner wants the contents back, provided that the block is not evicted.
        self._idle: dict[Block, bool] = {}
        # The unpinned blocks, oldest first. The limits on idle blocks do not apply to them.
        self._unpinned: dict[Block, None] = {}
        self._last_result: Block | None = None  # This block is exempt from MAX_IDLE_BYTES.
        self._last_scratch: tuple[Block, ...] = ()  # So are these.
        self._jobs = SharedLock()  # Each running job is a reader of this lock.

    def start(self, cap: int) -> None:
        """Set the budget, and forget the memory that opening the device used. The caller holds the lock."""
        self._context.release_dropped()
        self._free_pooled()
        self.budget = Budget(self._context.info, cap)
        self._peak_bytes = 0

    # Jobs, and the limit that they plan with

    def run_job(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work``, a *job* that sizes its scratch memory by what is `available`, and return its result.

        If the GPU turns out to have less memory than that, ``work`` is called again, so it must be safe to
        repeat after an `OutOfMemoryError`. The jobs of several threads run side by side while there is plenty
        of memory for all, and otherwise take turns.
        """
        budget = self.budget
        if budget.limit < budget.cap and budget.is_reading_old():
            self._update_limit()

        attempt = 1
        has_refreshed = False
        while True:
            planned_limit = budget.limit
            try:
                return self._jobs.read(self._wait_for_turn, work, *arguments)
            except OutOfMemoryError as error:
                has_limit_shrunk = budget.limit < planned_limit
                needed_bytes = error.needed
                # If the user's own cap is in the way, another attempt cannot do better.
                if not budget.is_short or attempt == MAX_JOB_ATTEMPTS:
                    raise
                if has_refreshed and not has_limit_shrunk:
                    raise

            # After the limit has shrunk, the job can simply plan again. Otherwise, look once for more memory.
            if not has_limit_shrunk:
                # The job may have pinned these caches while it ran, so that they could not be evicted for it.
                if needed_bytes <= self._unpinned_bytes:
                    self._free_pooled()
                self.refresh_limit()
                has_refreshed = True
            attempt += 1

    def _wait_for_turn(self) -> None:
        """Wait for the running jobs to end, unless there is plenty of memory for them and one more."""
        running_jobs = len(self._jobs.readers)
        if running_jobs:
            spare_bytes = self.available - self._unpinned_bytes
            if spare_bytes < (running_jobs + 1) * CONCURRENT_JOB_BYTES:
                self._jobs.wait_for_readers()

    def refresh_limit(self) -> None:
        """Forget the driver's last refusal and update the limit, as other programs may have freed memory.

        This waits for the GPU first, because memory that we free is released only after the work that uses
        it.
        """
        wait_for_queue = self._wait_for_queue()
        if wait_for_queue and not self._context.is_mid_call():
            wait_for_queue()
        self.budget.forget_refusal()
        self._update_limit()

    def restore(self, limit: int, work: Callable[[], None]) -> None:
        """Run a job that puts data back on the GPU, where it fitted while the limit was ``limit``.

        During the job, a reading of the free memory cannot set a lower limit. Only the driver's refusal can.
        """
        try:
            self.budget.min_limit = limit
            self._update_limit()
            self.run_job(work)
        finally:
            self.budget.min_limit = 0

    def _update_limit(self) -> None:
        """Ask the system how much memory is free, and evict what no longer fits under the limit."""
        with self._context.lock:
            self._context.enter()
            # Staging buffers are in the host's memory, so they take nothing from the GPU's.
            staging_bytes = sum(block.size for block in self._idle if block.usage == STAGING_USAGE)
            in_use_bytes = self._held_bytes - self._pooled_bytes
            self.budget.update_limit(self._held_bytes - staging_bytes, in_use_bytes)
            self._make_room_for(0)

    # Figures and errors

    def report(self) -> Memory:
        """Free the blocks that have been garbage-collected, and return the memory use."""
        with self._context.lock:
            if self._context.closed:
                return Memory(self.budget.cap, 0, 0, self._peak_bytes)
            self._context.release_dropped()
            in_use_bytes = self._held_bytes - self._pooled_bytes
            return Memory(self.budget.cap, in_use_bytes, self._pooled_bytes, self._peak_bytes)

    @property
    def available(self) -> int:
        """The bytes that can still be allocated, counting those that eviction would free."""
        if self._context.dropped:
            self.report()  # This frees the blocks that have been garbage-collected.
        return self.budget.limit - self._held_bytes + self._pooled_bytes

    @property
    def memory_advice(self) -> str:
        """What the user can do to get more memory, as the start of a sentence for an error message."""
        if self.budget.is_short:
            return "Close other programs that use the GPU"
        return "Raise the device's vram_budget"

    def out_of_memory_error(self, size: int, advice: str | None = None) -> OutOfMemoryError:
        """Return the error to raise when ``size`` bytes do not fit. ``advice`` replaces the usual advice."""
        available = self.available
        if not advice:
            advice = f"{self.memory_advice}, or close buffers or indexes."
        if self.budget.is_short:
            cause = f"the driver has no room for more than {available:,}, whatever the budget"
        else:
            cause = f"the budget has {available:,} of {self.budget.cap:,}"
        message = f"{size:,} bytes of GPU memory are needed, and {cause}. {advice}"
        return OutOfMemoryError(message, size, available)

    # Allocating and freeing

    def allocate(
        self,
        nbytes: int,
        usage: int = GENERAL_USAGE,
        texture_descriptor: Any = None,
        label: str | None = None,
    ) -> Block:
        """Return a new block that reads as zeros. It is a buffer, unless a texture's descriptor is given."""
        size = _block_size(nbytes, usage)
        try:
            return self._allocate_once(size, usage, texture_descriptor, label)
        except OutOfMemoryError:
            if not self.budget.is_short:
                raise
        self.refresh_limit()
        return self._allocate_once(size, usage, texture_descriptor, label)

    def _allocate_once(self, size: int, usage: int, texture_descriptor: Any, label: str | None) -> Block:
        """Allocate a block under the present limit, or raise `OutOfMemoryError`."""
        with self._context.lock:
            self._context.enter()
            is_reading_due = self.budget.count_allocation(size)
            if is_reading_due:
                self._update_limit()
            if size > self.available:
                raise self.out_of_memory_error(size)
            if size > self.max_buffer_bytes and not texture_descriptor:
                advice = f"But one buffer holds at most {self.max_buffer_bytes:,} (max_buffer_size)."
                raise self.out_of_memory_error(size, advice)

            self._make_room_for(size)
            handle = self._create_handle(size, usage, texture_descriptor, label)
            block = self._new_watched_block(handle, size, usage)
            block.label = label

            allocation = block.allocation
            # One statement, so that Ctrl-C cannot come between the allocation and its share of the total.
            allocation.handle, allocation.size, self._held_bytes = handle, size, self._held_bytes + size
            self._peak_bytes = max(self._peak_bytes, self._held_bytes)
            return block

    def _create_handle(self, size: int, usage: int, texture_descriptor: Any, label: str | None) -> Any:
        """Create the native buffer or texture, and evict pooled blocks for as long as the driver refuses.

        If the driver still refuses with nothing left to evict, lower the limit to what it gives, and raise.
        """
        while True:
            handle = try_create(self._context, size, usage, texture_descriptor, label)
            if handle:
                return handle
            if not self._pooled_bytes:
                refused_size = min(size, self.max_buffer_bytes)
                # A texture has no usage here, so a buffer stands in for it.
                buffer_usage = usage or GENERAL_USAGE
                largest_size = find_largest_buffer_size(self._context, refused_size, buffer_usage)
                self.budget.note_refusal(self._held_bytes, largest_size)
                raise self.out_of_memory_error(size)
            self._evict_after_refusal()

    def _new_watched_block(self, handle: Any, size: int, usage: int) -> Block:
        """Return a block whose allocation, which is still empty, is freed if the block is dropped."""
        block = Block(self._context, handle, size, usage)
        self._context.watch(block, self._deallocate, block.allocation)
        return block

    def wrap(self, handle: Any, nbytes: int) -> Block:
        """Return a block for a host application's ``WGPUBuffer``, which must hold at least ``nbytes``.

        The block takes none of the budget, and freeing it only drops our reference.
        """
        context = self._context
        with context.lock:
            context.enter()
            if context.owns(handle):
                raise InputError(
                    "The handle belongs to one of this device's own Buffers. Use that Buffer, or a view."
                )
            size = lib.wgpuBufferGetSize(handle)
            needed = _block_size(nbytes, GENERAL_USAGE)
            if size < needed:
                raise InputError(f"The buffer has {size:,} bytes, but that shape and dtype need {needed:,}.")

            block = self._new_watched_block(handle, size, lib.wgpuBufferGetUsage(handle))
            block.require_usage("Storage")
            lib.wgpuBufferAddRef(handle)
            # The context owns this reference under a new key, since one buffer may be wrapped many times.
            block.allocation.handle = context.own(object(), lambda _: lib.wgpuBufferRelease(handle))
            return block

    def free(self, block: Block) -> None:
        """Give a block's memory back to the driver, whatever its state. This is safe to repeat."""
        with self._context.lock:
            # The test is on the allocation, which still has its handle if Ctrl-C cut an earlier call short.
            if block.allocation.handle is not None and not self._context.closed:
                self._remove_from_pool(block)
                block.handle = None
                self._deallocate(block.allocation)

    def recycle(self, block: Block) -> None:
        """Close a block as `free` does, but move its memory to a new idle block. This is safe to repeat."""
        with self._context.lock:
            if block.handle is not None and not self._context.closed:
                successor = self._new_watched_block(block.handle, block.size, block.usage)
                # No call comes between these stores, so Ctrl-C cannot leave the memory with two owners.
                successor.allocation.handle = block.handle
                successor.allocation.size = block.size
                block.handle = None
                block.allocation.handle = None
                block.allocation.size = 0

                self._last_result = successor
                self.release(successor)

    def take_back(self, loan: Loan) -> None:
        """Make the block of a garbage-collected Buffer idle. This is safe to repeat.

        No view of that Buffer is left, so unlike in `recycle` the block itself is used again, and whatever is
        bound to it stays valid.
        """
        block = loan.block
        if block and block.handle is not None and block.acquisitions == loan.acquisitions:
            self._last_result = block
            self.release(block)

    def _deallocate(self, allocation: Allocation) -> None:
        """Release an allocation's native memory and its share of the budget. This is safe to repeat."""
        if self._context.before_change:
            self._context.before_change()

        # No call comes between these stores, so Ctrl-C cannot cause the size to be subtracted twice.
        handle = allocation.handle
        allocation.handle = None
        self._held_bytes -= allocation.size
        allocation.size = 0
        self._context.release(handle)

    # Evicting

    def _remove_from_pool(self, block: Block) -> None:
        """Count a block as in use again, if it is idle or unpinned."""
        if block in self._idle:
            del self._idle[block]
            self._pooled_bytes -= block.size
        elif block in self._unpinned:
            del self._unpinned[block]
            self._pooled_bytes -= block.size
            self._unpinned_bytes -= block.size

    def _evict_oldest(self) -> None:
        """Free the oldest idle block or, if none is idle, the oldest unpinned block."""
        candidates = self._idle if self._idle else self._unpinned
        self.free(next(iter(candidates)))

    def _make_room_for(self, size: int) -> None:
        """Evict blocks until ``size`` more bytes fit under the limit. That many must be `available`."""
        while self._held_bytes + size > self.budget.limit:
            self._evict_oldest()

    def _evict_after_refusal(self) -> None:
        """Free all the idle blocks or, if none is idle, one unpinned block."""
        self._evict_oldest()
        while self._idle:
            self._evict_oldest()

    def _free_pooled(self) -> None:
        with self._context.lock:
            for block in (*self._idle, *self._unpinned):
                self.free(block)

    def unpin(self, blocks: Iterable[Block]) -> None:
        """Let the pool evict these blocks when memory runs short, until `pin`. The caller holds the lock."""
        for block in blocks:
            if block.handle is not None and block not in self._unpinned:
                self._unpinned[block] = None
                self._pooled_bytes += block.size
                self._unpinned_bytes += block.size

    def pin(self, blocks: Iterable[Block]) -> None:
        """Keep the pool from evicting these blocks, if it has not already. The caller holds the lock."""
        for block in blocks:
            self._remove_from_pool(block)

    # Reusing idle blocks

    def acquire(
        self, nbytes: int, usage: int = GENERAL_USAGE, exact: bool = False, loan: Loan | None = None
    ) -> Block:
        """Return a block of at least ``nbytes``, with any contents. `release` it after use.

        The size is rounded up to a power of two, so that an idle block is likely to match. That is not done
        with ``exact``, or if the rounded size would not fit. A ``loan`` records the block.
        """
        size = MIN_ACQUIRED_BYTES
        if nbytes > MIN_ACQUIRED_BYTES:
            size = 1 << (nbytes - 1).bit_length()

        with self._context.lock:
            # The first comparison usually settles this, and is cheaper than `available`.
            exceeds_budget = self._held_bytes + size > self.budget.limit and size > self.available
            if exact or exceeds_budget or size > self.max_staging_bytes:
                size = _block_size(nbytes, usage)
            if self._context.dropped or self._context.unusable_error:
                self._context.enter()
            block = self._acquire_idle(size, usage, loan)

        if block is None:
            block = self.allocate(size, usage)
            if loan:
                loan.block = block
        return block

    def _acquire_idle(self, size: int, usage: int, loan: Loan | None) -> Block | None:
        """Take the newest idle block of exactly this size and usage that anyone may have, if there is one."""
        idle = self._idle
        for block in reversed(idle):
            if block.size == size and block.usage == usage and idle[block]:
                del idle[block]
                self._pooled_bytes -= size
                block.acquisitions += 1
                if loan:  # No call comes first, so Ctrl-C cannot leave the block without an owner.
                    loan.block = block
                    loan.acquisitions = block.acquisitions
                return block
        return None

    def reacquire(self, spans: tuple[Span, ...]) -> bool:
        """Acquire the very blocks of these spans and return True. If any is not idle, only return False."""
        with self._context.lock:
            blocks = map(_block_of_span, spans)
            are_all_idle = all(map(self._idle.get, blocks))  # A block that is not shared also gives False.
            if not are_all_idle:
                return False
            for block, _, _ in spans:
                del self._idle[block]
                self._pooled_bytes -= block.size
                block.acquisitions += 1
            return True

    def release(self, block: Block, shared: bool = True) -> None:
        """Make a block idle. Unless it is ``shared``, the pool may evict it but gives it to no one else.

        Submitted work may still use the block. That is harmless, because the queue keeps order.
        """
        with self._context.lock:
            if block.handle is None or self._context.closed:
                return
            if block in self._idle or block in self._unpinned:
                self._remove_from_pool(block)
            self._pooled_bytes += block.size
            self._idle[block] = shared

            if len(self._idle) > MAX_IDLE_BLOCKS or self._pooled_bytes > MAX_IDLE_BYTES:
                self._trim_idle()

    def release_scratch(self, blocks: Iterable[Block]) -> None:
        """Make one operation's scratch blocks idle, and exempt them from `MAX_IDLE_BYTES`."""
        scratch = tuple(blocks)
        if scratch:
            self._last_scratch = scratch
        for block in scratch:
            self.release(block)

    def _trim_idle(self) -> None:
        """Evict idle blocks until they are within `MAX_IDLE_BLOCKS` and `MAX_IDLE_BYTES`."""
        # The comparison of bytes only saves the call after it, which makes the exact test.
        while len(self._idle) > MAX_IDLE_BLOCKS or (
            self._pooled_bytes - self._unpinned_bytes > MAX_IDLE_BYTES and self._has_excess_idle_bytes()
        ):
            self._evict_oldest()

    def _has_excess_idle_bytes(self) -> bool:
        """Return True if the idle blocks exceed `MAX_IDLE_BYTES` even without those that are exempt."""
        exempt_blocks = {self._last_result, *self._last_scratch}
        return sum(block.size for block in self._idle if block not in exempt_blocks) > MAX_IDLE_BYTES


class Scratch:
    """A context manager that acquires one span for each of the sizes, and releases them at its end.

    It can be entered any number of times, by one thread at a time. Each use gets the same spans as the last
    one if they are still idle, so that bind groups which name them can be used again.
    """

    __slots__ = ("_pool", "_sizes", "_spans")

    def __init__(self, pool: Pool, sizes: tuple[int, ...]) -> None:
        self._pool = pool
        self._sizes = sizes
        self._spans: tuple[Span, ...] = ()

    def __enter__(self) -> tuple[Span, ...]:
        if self._spans and self._pool.reacquire(self._spans):
            return self._spans

        self._spans = ()
        try:
            for size in self._sizes:
                self._spans += (Span(self._pool.acquire(size), 0, size),)
        except BaseException:
            self.__exit__()  # This releases the spans that have been acquired so far.
            self._spans = ()
            raise
        return self._spans

    def __exit__(self, *_: object) -> None:
        for span in self._spans:
            self._pool.release(span.block)
