"""Random struct types. The oracle is the shader compiler: a kernel reads each member by its name."""

import random
from typing import NamedTuple

import numpy as np
import pytest

SCALARS = {"f32": "f4", "i32": "i4", "u32": "u4", "f16": "f2"}


class Kind(NamedTuple):
    """``packed`` is a dtype without padding, as a user would write it."""

    wgsl: str
    packed: np.dtype


class Generator:
    """For a uniform, arrays and structs keep to multiples of 16 bytes."""

    def __init__(self, seed, is_uniform, has_halves):
        self.random, self.is_uniform, self.structs = random.Random(seed), is_uniform, []
        self.scalars = [name for name in SCALARS if has_halves or name != "f16"]

    def struct(self, depth):
        members, fields = [], []
        for i in range(self.random.randint(1, 4)):
            kind, attributes = self.kind(depth), ""
            if self.is_uniform and (
                not i or kind.packed.base.names or (i and fields[-1][1].base.names) or "array" in kind.wgsl
            ):
                attributes = "@align(16) "
            elif self.random.random() < 0.15:
                attributes = f"@align({16 << depth + 1}) "
            if kind.wgsl.startswith(("vec", *SCALARS)) and self.random.random() < 0.15:
                attributes += f"@size({self.random.choice([16, 20, 40])}) "
            members.append(f"{attributes}m{i}: {kind.wgsl}")
            fields.append((f"m{i}", kind.packed))
        self.structs.append(f"struct S{len(self.structs)} {{ {', '.join(members)} }}")
        return Kind(f"S{len(self.structs) - 1}", np.dtype(fields))

    def kind(self, depth):
        scalar, rows, columns = self.random.choice(self.scalars), *self.random.choices([2, 3, 4], k=2)
        choice = self.random.choice(["scalar", "vector", "matrix", *["array", "struct"] * (depth > 0)])
        if choice == "scalar":
            return Kind(scalar, np.dtype(SCALARS[scalar]))
        if choice == "vector":
            wgsl = self.random.choice(
                [f"vec{rows}<{scalar}>", f"vec{rows}{'h' if scalar == 'f16' else scalar[0]}"]
            )
            return Kind(wgsl, np.dtype((SCALARS[scalar], (rows,))))
        if choice == "matrix":
            return Kind(f"mat{columns}x{rows}f", np.dtype(("f4", (columns, rows))))
        if choice == "struct":
            return self.struct(depth - 1)
        element = self.struct(depth - 1) if self.is_uniform else self.kind(depth - 1)
        count = self.random.randint(1, 3)
        return Kind(
            f"array<{element.wgsl}, {count}>", np.dtype((element.packed.base, (count, *element.packed.shape)))
        )


def leaves(value, path):
    """Each scalar of a record: its WGSL expression, and a view of it."""
    if value.ndim:
        for i in range(len(value)):
            yield from leaves(value[i, ...], f"{path}[{i}]")
    elif value.dtype.names:
        for name in value.dtype.names:
            yield from leaves(value[name], f"{path}.{name}")
    else:
        yield path, value


def plain(value, as_dict):
    if value.ndim:
        return [plain(value[i, ...], as_dict) for i in range(len(value))]
    if not value.dtype.names:
        return value.item()
    members = {name: plain(value[name], as_dict) for name in reversed(value.dtype.names)}
    return members if as_dict else tuple(reversed(members.values()))


def widened(dtype):
    """NumPy's default widths, with the fields in another order."""
    if dtype.base.names:
        return np.dtype(
            ([(name, widened(dtype.base[name])) for name in reversed(dtype.base.names)], dtype.shape)
        )
    return np.dtype((f"{dtype.base.kind}8", dtype.shape))


@pytest.mark.parametrize("seed", range(60))
def test_a_shader_reads_each_member_that_was_packed(dev, seed):
    space = "uniform" if seed % 2 else "storage"
    generator = Generator(seed, space == "uniform", seed % 4 == 0 and "shader-f16" in dev.features)
    kind = generator.struct(depth=seed % 3)
    record, wide = np.zeros((), kind.packed), np.zeros((), widened(kind.packed))
    scalars, wide_scalars = dict(leaves(record, "data")), dict(leaves(wide, "data"))
    for i, (path, scalar) in enumerate(scalars.items()):
        scalar[...] = wide_scalars[path][...] = {"f": i + 1.5, "i": -i - 1, "u": i + 1}[scalar.dtype.kind]
    stores = " ".join(f"out[{i}] = f32({path});" for i, path in enumerate(scalars))
    module = dev.module(
        "enable f16;" * ("f16" in generator.scalars)
        + "\n".join(generator.structs)
        + f"""@group(0) @binding(0) var<storage, read_write> out: array<f32>;
        @group(0) @binding(1) var<{space}> data: {kind.wgsl};
        @group(0) @binding(2) var<storage> many: array<{kind.wgsl}>;
        @group(0) @binding(3) var<storage, read_write> copies: array<{kind.wgsl}>;
        @compute @workgroup_size(1) fn one() {{ {stores} }}
        @compute @workgroup_size(1) fn last() {{ copies[2] = many[arrayLength(&many) - 1u]; }}"""
    )
    dtype, expected = module.dtype(kind.wgsl), [scalar.item() for scalar in scalars.values()]
    forms = [plain(record, True), plain(record, False), record, wide, dev.upload(record, dtype)]
    for form in [*forms, dev.upload(wide, dtype), dev.upload([plain(record, True)], dtype), forms[-1].read()]:
        module.kernel("one")(out := dev.zeros(len(scalars)), data=form, groups=1)
        assert out.read().tolist() == expected, generator.structs

    records = np.stack([np.zeros_like(record), record])
    for form in (records, [plain(records[i, ...], True) for i in (0, 1)], dev.upload(records, dtype)):
        module.kernel("last")(many=form, copies=(copies := dev.zeros(3, dtype)), groups=1)
        copied = dict(leaves(copies.read()[2, ...], "data"))
        assert [copied[path] for path in scalars] == expected, generator.structs
