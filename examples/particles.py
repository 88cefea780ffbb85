"""Particles that fall and bounce in a changing wind: structs, `Step.update` and `Buffer.read_async`."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

MOVE = """
struct Particle { position: vec3f, velocity: vec3f }
struct World { dt: f32, acceleration: vec3f, restitution: f32 }

@group(0) @binding(0) var<storage, read_write> particles: array<Particle>;
@group(0) @binding(1) var<storage, read_write> bounces: atomic<u32>;
@group(0) @binding(2) var<uniform> world: World;

@compute @workgroup_size(64)
fn move_particles(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&particles) { return; }
    var particle = particles[id.x];
    particle.velocity += world.dt * world.acceleration;
    particle.position += world.dt * particle.velocity;
    if particle.position.y < 0.0 {
        particle.position.y *= -world.restitution;
        particle.velocity.y *= -world.restitution;
        atomicAdd(&bounces, 1u);
    }
    particles[id.x] = particle;
}
"""


def world_at(frame: int) -> dict[str, object]:
    return {"dt": 1 / 60, "acceleration": (3 * math.sin(frame / 30), -9.8, 0), "restitution": 0.8}


def simulate(dev: wn.Device, particles: wn.Buffer, frames: int) -> Iterator[int]:
    """Move the particles, and yield the number that bounced in each frame."""
    with dev.zeros((), np.uint32) as bounces, dev.sequence() as steps:
        steps.clear(bounces)
        move = steps.add(dev.kernel(MOVE), particles, bounces, world=world_at(0), threads=len(particles))
        pending: list[wn.PendingRead] = []
        for frame in range(frames):
            move.update(world=world_at(frame))
            steps.run()
            pending.append(bounces.read_async())
            if len(pending) > 1:  # The GPU computes this frame while the caller handles the one before.
                yield int(pending.pop(0).result())
        yield from (int(last.result()) for last in pending)


def upload(dev: wn.Device, positions: NDArray[np.float64]) -> wn.Buffer:
    """Upload particles at rest. The shader's dtype has the padding that follows each vec3f."""
    return dev.upload({"position": positions, "velocity": (0, 0, 0)}, dev.module(MOVE).dtype("Particle"))


if __name__ == "__main__":
    with wn.Device() as device:
        cloud = upload(device, np.random.default_rng(0).uniform(1, 10, (100_000, 3)))
        counts = np.array([*simulate(device, cloud, frames=300)])
        print("bounces in each second:", counts.reshape(-1, 60).sum(axis=1))
        print("mean position after 5 s:", cloud.read()["position"].mean(axis=0, dtype=np.float64).round(2))
