"""Sorts particles into the cells of a grid, as a search for neighbours needs, with no kernel of its own."""

from __future__ import annotations

import numpy as np

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute

find_cell = compute.elementwise("""
    let place = min(vec2u(vec2f(x, y) * f32(side)), vec2u(side - 1));
    out = place.y * side + place.x;
""")


class ParticleGrid:
    """Groups particles in the unit square by cell. Call `update` whenever they have moved.

    The particles of cell c are at the positions ``starts[c]`` up to ``starts[c] + counts[c]`` of ``sorted_x``
    and ``sorted_y``. ``order`` has each one's position before sorting.
    """

    def __init__(self, x: wn.Buffer, y: wn.Buffer, side: int) -> None:
        steps = x.device.sequence()
        cells = x.device.zeros(len(x), np.uint32)
        find_cell(x=x, y=y, side=np.uint32(side), out=cells, sequence=steps)

        self.order = compute.argsort(cells, sequence=steps)
        self.sorted_x = compute.take(x, self.order, sequence=steps)
        self.sorted_y = compute.take(y, self.order, sequence=steps)
        self.counts = compute.bincount(cells, side * side, sequence=steps)
        self.starts = compute.cumsum(self.counts, exclusive=True, sequence=steps)
        self._steps = steps

    def update(self) -> None:
        """Sort the particles as they are now. All the steps go to the GPU in one submission."""
        self._steps.run()


if __name__ == "__main__":
    with wn.Device() as dev:
        xs, ys = np.random.default_rng(0).beta(4, 4, (2, 100_000)).astype(np.float32)
        grid = ParticleGrid(dev.upload(xs), dev.upload(ys), side=16)
        grid.update()

        fullest = compute.argmax(grid.counts).item()
        start = grid.starts[fullest].item()
        count = grid.counts[fullest].item()
        members = grid.sorted_x[start : start + count].read()
        print(f"The fullest cell has {count:,} particles.")
        print(f"Their x lies between {members.min():.3f} and {members.max():.3f}.")
