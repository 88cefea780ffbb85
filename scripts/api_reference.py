"""Writes docs/api.md from the docstrings: python scripts/api_reference.py

A parameter's text comes from the call's own docstring; or else from the call that it starts by being "Like";
or else from the docstring of its class or a base. One that has none is an error, as is a missing result.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import wgpu_native_ffi as wn
from wgpu_native_ffi import raw
from wgpu_native_ffi.integrations.langchain import WgpuVectorStore

PAGE = Path(__file__).parents[1] / "docs/api.md"
START = """\
# API reference

This page lists every public call. Its examples run after `import wgpu_native_ffi as wn`.
`scripts/api_reference.py` generates it from the docstrings.

Beside the errors that it lists, any call raises `InputError` for a bad argument and `StateError` on a closed
object, and one that uses a GPU may raise `OutOfMemoryError`, `GpuTimeoutError` or `DeviceLostError`. Whatever
has `close` is also a context manager. `ffi` and `lib` are [the raw binding](binding.md).
"""
SECTIONS = {
    "Search": "FlatIndex IvfIndex QuantizedIndex BinaryIndex Filter Neighbors Pairs Tuning QuantizedTuning "
    "knn",
    "Files": "load_index read_vectors VectorFile from_faiss",
    "Clustering and array operations": "kmeans Clusters matmul norms pairwise_scores to_float16 to_float32 "
    "GpuAccelerator",
    "Devices and kernels": "Device adapters AdapterInfo is_available init default_device Buffer "
    "PendingRead Module "
    "Kernel Binding Sequence Step Texture Sampler",
    "Integrations": "WgpuVectorStore NeighborsTransformer ShardedIndex",
    "The raw binding": "native_version get_include get_library "
    + " ".join(f"raw.{name}" for name in raw.__all__),
}
# Only the package constructs these.
RESULTS = ("Buffer", "Filter", "Kernel", "Module", "PendingRead", "Sampler", "Sequence", "Step", "Texture")
# Their other members are as LangChain and scikit-learn document them.
MEMBERS = {
    "WgpuVectorStore": "add_texts close delete load save",
    "NeighborsTransformer": "fit kneighbors kneighbors_graph transform",
}


def named(name: str) -> Any:
    thing = wn
    for part in name.split("."):
        thing = {"raw": raw, "WgpuVectorStore": WgpuVectorStore}.get(part) or getattr(thing, part)
    return thing


def parts(thing: Any) -> tuple[str, dict[str, str]]:
    """The text, and each field's by a key such as "param k"."""
    text, *fields = re.split(
        r"^:(?=param |returns:|raises )", inspect.getdoc(thing) or "", flags=re.MULTILINE
    )
    return text.strip(), dict(" ".join(each.split()).split(": ", 1) for each in fields)


def fields_of(thing: Any, owner: Any) -> dict[str, str]:
    text, own = parts(thing)
    shared = {}
    for base in getattr(owner, "__mro__", ()):  # A base's text, which is for methods, wins.
        shared |= {key: value for key, value in parts(base)[1].items() if key.startswith("param ")}
    if like := re.match(r"Like `([\w.]+)`", text):
        other = named(like[1]) if like[1][0].isupper() else getattr(owner, like[1])
        return shared | fields_of(other, named(like[1].partition(".")[0]) if "." in like[1] else owner) | own
    return shared | own


def prose(text: str) -> str:
    paragraphs = text.replace("``", "`").split("\n\n")
    return "\n\n".join(f"```pycon\n{each}\n```" if each.startswith(">>>") else each for each in paragraphs)


def call(title: str, thing: Any, owner: Any = None) -> Iterator[str]:
    signature, fields = inspect.signature(thing), fields_of(thing, owner)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    shown = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    has_result = not inspect.isclass(thing) and signature.return_annotation != "None"
    wanted = [f"param {each.name}" for each in parameters] + ["returns"] * has_result
    if missing := [each for each in wanted if each not in fields] + ["summary"] * (not parts(thing)[0]):
        raise LookupError(f"The docstring of {title} lacks: {', '.join(missing)}")
    shown = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", shown)
    yield f"`{title}{shown}`\n\n{prose(parts(thing)[0])}\n"
    for key in wanted + [each for each in fields if each.startswith("raises ")]:
        kind, _, name = key.partition(" ")
        start = {"param": f"`{name}`:", "returns": "Returns", "raises": f"Raises `{name}`:"}[kind]
        yield f"- {start} {prose(fields[key])}"
    yield ""


def members(name: str, kind: Any, listed: dict[Any, str]) -> Iterator[str]:
    """One that an earlier class has too is only named."""
    public = (each for each in dir(kind) if each[0] != "_" or each in ("__call__", "__getitem__"))
    inherited: dict[str, list[str]] = {}
    calls, properties = [], []
    for member in MEMBERS.get(name, "").split() or public:
        value = inspect.getattr_static(kind, member)
        is_property = isinstance(value, property | cached_property)
        if not (
            is_property or getattr(getattr(kind, member, None), "__module__", "").startswith(wn.__name__)
        ):
            continue
        if listed.setdefault(value, name) != name:
            inherited.setdefault(listed[value], []).append(f"`{member}`")
        elif not is_property:
            calls += [
                f"#### {name}.{member}\n".replace("__", r"\_\_"),
                *call(member, getattr(kind, member), kind),
            ]
        elif text := inspect.getdoc(value):
            properties.append(f"| `{member}` | {prose(' '.join(text.split()))} |")
        else:
            raise LookupError(f"{name}.{member} has no docstring.")
    yield from (f"As for `{other}`: {', '.join(names)}.\n" for other, names in inherited.items())
    yield from ["| Property | |", "|---|---|", *properties, ""] if properties else ()
    yield from calls


def entry(name: str, listed: dict[Any, str]) -> Iterator[str]:
    thing = named(name)
    yield f"### {name}\n"
    if fields := getattr(thing, "_fields", None) or getattr(thing, "__dataclass_fields__", None):
        kind = "A named tuple of" if issubclass(thing, tuple) else "It has"
        yield f"{kind} {', '.join(f'`{each}`' for each in fields)}. {prose(parts(thing)[0])}\n"
    elif name in RESULTS:
        yield f"{prose(parts(thing)[0])}\n"
    else:
        yield from call(name, thing)
    if inspect.isclass(thing):
        yield from members(name, thing, listed)


def page() -> str:
    lines, listed = [START], {}
    errors = [name for name in wn.__all__ if name.endswith(("Error", "Warning"))]
    if missing := {*wn.__all__} - {*" ".join(SECTIONS.values()).split(), *errors, "ffi", "lib"}:
        raise LookupError(f"SECTIONS lacks: {', '.join(missing)}")
    for title, names in SECTIONS.items():
        lines += [f"## {title}\n", *(line for name in names.split() for line in entry(name, listed))]
    lines += ["## Errors\n", "| Class | Base | Meaning |", "|---|---|---|"]
    for name in errors:
        bases = ", ".join(f"`{each.__name__}`" for each in named(name).__bases__)
        lines.append(f"| `{name}` | {bases} | {prose(' '.join(parts(named(name))[0].split()))} |")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
