"""Writes docs/api.md from the docstrings: python scripts/api_reference.py

A parameter's text is looked for in three places, in order: the call's own docstring; the docstring of another
call, if this one's starts with "Like `other`"; and the docstring of its class or a base class. A parameter or
a result without text is an error.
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
    "Files": "load_index open_index read_vectors VectorFile from_faiss",
    "Clustering and array operations": "kmeans Clusters matmul norms pairwise_scores to_float16 to_float32 "
    "GpuAccelerator",
    "Parallel primitives": "compute.sum compute.min compute.max compute.argmin compute.argmax compute.cumsum "
    "compute.sort compute.argsort compute.take compute.bincount compute.compress compute.elementwise "
    "compute.Elementwise",
    "Devices and kernels": "Device adapters AdapterInfo is_available init default_device Buffer "
    "PendingRead Module "
    "Kernel Binding Sequence Step Texture Sampler",
    "Integrations": "WgpuVectorStore NeighborsTransformer ShardedIndex",
    "The raw binding": "native_version get_include get_library "
    + " ".join(f"raw.{name}" for name in raw.__all__),
}
# Only the package constructs these classes, so the page does not show their constructors.
RESULT_CLASSES = (
    "compute.Elementwise",
    "Buffer",
    "Filter",
    "Kernel",
    "Module",
    "PendingRead",
    "Sampler",
    "Sequence",
    "Step",
    "Texture",
)
# The page shows only these members. LangChain and scikit-learn document the others.
MEMBERS = {
    "WgpuVectorStore": "add_texts close delete load save",
    "NeighborsTransformer": "fit kneighbors kneighbors_graph transform",
}


def public_object(name: str) -> Any:
    """Return the object that a name of SECTIONS, or a member such as "FlatIndex.add", stands for."""
    outside_wn = {"raw": raw, "WgpuVectorStore": WgpuVectorStore}
    value = wn
    for part in name.split("."):
        value = outside_wn[part] if part in outside_wn else getattr(value, part)
    return value


def split_docstring(value: Any) -> tuple[str, dict[str, str]]:
    """Return a docstring's description, and its fields by keys such as "param k" and "returns"."""
    docstring = inspect.getdoc(value) or ""
    description, *fields = re.split(r"^:(?=param |returns:|raises )", docstring, flags=re.MULTILINE)
    return description.strip(), dict(one_line(field).split(": ", 1) for field in fields)


def all_fields(function: Any, owner: Any) -> dict[str, str]:
    """Return a call's fields, with those that it inherits. ``owner`` is its class, or None."""
    description, direct_fields = split_docstring(function)
    fields = {}
    # A base class describes the methods' parameters, so its text overrides the constructor's.
    for base in getattr(owner, "__mro__", ()):
        _, class_fields = split_docstring(base)
        fields |= {key: text for key, text in class_fields.items() if key.startswith("param ")}

    like = re.match(r"Like `([\w.]+)`", description)
    if like:
        name = like[1]
        model = public_object(name) if name[0].isupper() or "." in name else getattr(owner, name)
        model_owner = public_object(name.partition(".")[0]) if "." in name else owner
        fields |= all_fields(model, model_owner)
    return fields | direct_fields


def one_line(text: str) -> str:
    return " ".join(text.split())


def as_markdown(text: str) -> str:
    paragraphs = []
    for paragraph in text.replace("``", "`").split("\n\n"):
        is_example = paragraph.startswith(">>>")
        paragraphs.append(f"```pycon\n{paragraph}\n```" if is_example else paragraph)
    return "\n\n".join(paragraphs)


def describe(value: Any) -> str:
    """Return a docstring's description as Markdown."""
    description, _ = split_docstring(value)
    return as_markdown(description)


def call_lines(name: str, function: Any, owner: Any = None) -> Iterator[str]:
    """Yield a call's signature, description, parameters, result and errors."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    required_keys = [f"param {parameter.name}" for parameter in parameters]
    if not inspect.isclass(function) and signature.return_annotation != "None":
        required_keys.append("returns")

    fields = all_fields(function, function if inspect.isclass(function) else owner)
    missing = [key for key in required_keys if key not in fields]
    if not describe(function):
        missing.append("summary")
    if missing:
        raise LookupError(f"The docstring of {name} lacks: {', '.join(missing)}")

    shown_signature = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(parameters)))
    yield f"`{name}{shown_signature}`\n\n{describe(function)}\n"
    error_keys = [key for key in fields if key.startswith("raises ")]
    for key in required_keys + error_keys:
        kind, _, subject = key.partition(" ")
        opening = {"param": f"`{subject}`:", "returns": "Returns", "raises": f"Raises `{subject}`:"}[kind]
        yield f"- {opening} {as_markdown(fields[key])}"
    yield ""


def member_lines(class_name: str, cls: Any, documented_in: dict[Any, str]) -> Iterator[str]:
    """Yield a class's properties and methods.

    ``documented_in`` maps each member to the first class that showed it. Later classes only name that member.
    """
    if class_name in MEMBERS:
        names = MEMBERS[class_name].split()
    else:
        names = [name for name in dir(cls) if name[0] != "_" or name in ("__call__", "__getitem__")]

    shared_names: dict[str, list[str]] = {}
    methods = []
    properties = []
    for name in names:
        member = inspect.getattr_static(cls, name)
        is_property = isinstance(member, property | cached_property)
        module = getattr(getattr(cls, name, None), "__module__", "")
        if not is_property and not module.startswith(wn.__name__):
            continue
        first_class = documented_in.setdefault(member, class_name)
        if first_class != class_name:
            shared_names.setdefault(first_class, []).append(f"`{name}`")
        elif not is_property:
            methods.append(f"#### {class_name}.{name}\n".replace("__", r"\_\_"))
            methods.extend(call_lines(name, getattr(cls, name), cls))
        elif inspect.getdoc(member):
            properties.append(f"| `{name}` | {as_markdown(one_line(inspect.getdoc(member)))} |")
        else:
            raise LookupError(f"{class_name}.{name} has no docstring.")

    for first_class, shared in shared_names.items():
        yield f"It shares these with `{first_class}`: {', '.join(shared)}.\n"
    if properties:
        yield from ["| Property | Meaning |", "|---|---|", *properties, ""]
    yield from methods


def entry_lines(name: str, documented_in: dict[Any, str]) -> Iterator[str]:
    """Yield the section for one public function or class."""
    value = public_object(name)
    yield f"### {name}\n"
    fields = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None)
    if fields:
        kind = "It is a named tuple of" if issubclass(value, tuple) else "Its fields are"
        yield f"{describe(value)}\n\n{kind} {', '.join(f'`{field}`' for field in fields)}.\n"
    elif name in RESULT_CLASSES:
        yield f"{describe(value)}\n"
    else:
        yield from call_lines(name, value)
    if inspect.isclass(value):
        yield from member_lines(name, value, documented_in)


def page() -> str:
    errors = [name for name in wn.__all__ if name.endswith("Error")]
    listed = {*" ".join(SECTIONS.values()).split(), *errors, "ffi", "lib"}
    missing = set(wn.__all__) - listed
    if missing:
        raise LookupError(f"SECTIONS lacks: {', '.join(missing)}")

    lines = [START]
    documented_in: dict[Any, str] = {}
    for title, names in SECTIONS.items():
        lines.append(f"## {title}\n")
        for name in names.split():
            lines.extend(entry_lines(name, documented_in))

    lines += ["## Errors\n", "| Class | Base | Meaning |", "|---|---|---|"]
    for name in errors:
        error = public_object(name)
        bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
        lines.append(f"| `{name}` | {bases} | {one_line(describe(error))} |")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
