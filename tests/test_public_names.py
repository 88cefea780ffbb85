"""The public names and their signatures. public_names.txt changes only when the interface is meant to."""

import inspect
from pathlib import Path

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute, raw


def signature(thing):
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


# Its other members are scikit-learn's, which differ between versions.
MEMBERS = {"NeighborsTransformer": "fit kneighbors kneighbors_graph transform"}
# Only the package constructs these.
RESULTS = ("Buffer", "Filter", "Kernel", "Module", "PendingRead", "Sampler", "Sequence", "Step", "Texture")
OPERATORS = {"__await__", "__call__", "__getitem__"}


def described(name):
    thing = getattr(wn, name)
    if name in ("ffi", "lib"):
        return [name]
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    if issubclass(thing, Exception):
        return [f"{name} < {', '.join(base.__name__ for base in thing.__bases__)}"]
    if issubclass(thing, tuple):
        return [f"{name}: {' '.join(thing._fields)}"]
    lines = [] if name in RESULTS else [name + signature(thing)]
    for member in MEMBERS.get(name, "").split() or [
        each for each in dir(thing) if each in OPERATORS or (each[0] != "_" and each.islower())
    ]:
        value = getattr(thing, member, None)
        lines.append(f"{name}.{member}{signature(value) if callable(value) else ''}")
    return lines


def interface():
    names = [*wn.__all__, "NeighborsTransformer", "ShardedIndex", "from_faiss"]
    helpers = [f"raw.{name}{signature(getattr(raw, name))}" for name in raw.__all__]
    functions = [name for name in compute.__all__ if name.islower()]
    helpers += [f"compute.{name}{signature(getattr(compute, name))}" for name in functions]
    return [line for name in names for line in described(name)] + helpers


def test_the_interface_is_as_listed():
    assert interface() == Path(__file__).with_name("public_names.txt").read_text().splitlines()
