"""What a WGSL module declares. The library's reflection calls are stubs, so the text is read here.

Only text that the library has already compiled gets this far, so its syntax is trusted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_COMMENT_MARK = re.compile(r"//[^\n\v\f\r\x85\u2028\u2029]*|/\*")
_BLOCK_MARK = re.compile(r"/\*|\*/")
_TOKEN = re.compile(r"0[xX][\w.]+(?:(?<=[pP])[+-]\w+)?|\.?\d(?:[eE][+-]|[\w.])*|\w+|[^\s\u200e\u200f]")
_KINDS = {"alias", "const", "const_assert", "fn", "override", "struct", "var"}


@dataclass
class Declaration:
    """One item at the top of a module. ``tokens`` are those after its name."""

    kind: str = ""
    name: str = ""
    attributes: dict[str, list[str]] = field(default_factory=dict)
    template: list[str] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)


def parse(source: str) -> dict[str, Declaration]:
    """The module's declarations by name."""
    tokens = _TOKEN.findall(_without_comments(source))
    declarations = (_declaration(item) for item in _items(tokens))
    return {each.name: each for each in declarations if each.kind in _KINDS - {"const_assert"}}


def reachable(declarations: dict[str, Declaration], name: str) -> list[Declaration]:
    """The declarations that ``name`` uses, directly or not."""
    seen, waiting = {name}, [name]
    while waiting:
        for used in _free_names(declarations[waiting.pop()]) & declarations.keys() - seen:
            seen.add(used)
            waiting.append(used)
    return [each for each in declarations.values() if each.name in seen]


def closing(tokens: list[str], start: int) -> int:
    """The position of the bracket that closes the one at ``start``."""
    opening = tokens[start]
    closer = {"(": ")", "{": "}", "[": "]", "<": ">"}[opening]
    depth = 0
    for position in range(start, len(tokens)):
        depth += (tokens[position] == opening) - (tokens[position] == closer)
        if depth == 0:
            return position
    return len(tokens)


def take_attributes(tokens: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The leading ``@name(arguments)``, and the tokens after them."""
    attributes, position = {}, 0
    while tokens[position : position + 1] == ["@"]:
        end = closing(tokens, position + 2) if tokens[position + 2] == "(" else position + 1
        attributes[tokens[position + 1]] = tokens[position + 3 : end]
        position = end + 1
    return attributes, tokens[position:]


def _without_comments(source: str) -> str:
    kept, position = [], 0
    while mark := _COMMENT_MARK.search(source, position):
        kept.append(source[position : mark.start()])
        position, depth = mark.end(), int(mark[0] == "/*")
        while depth and (inner := _BLOCK_MARK.search(source, position)):  # Block comments nest.
            position, depth = inner.end(), depth + (1 if inner[0] == "/*" else -1)
    return " ".join([*kept, source[position:]])


def _items(tokens: list[str]) -> Iterator[list[str]]:
    start = position = 0
    while position < len(tokens):
        if tokens[position] in ("{", ";"):
            position = closing(tokens, position) if tokens[position] == "{" else position
            yield tokens[start : position + 1]
            start = position + 1
        position += 1


def _declaration(item: list[str]) -> Declaration:
    attributes, (kind, *rest) = take_attributes(item)
    if kind not in _KINDS:
        return Declaration()
    end = closing(rest, 0) + 1 if rest[0] == "<" else 0
    return Declaration(kind, rest[end], attributes, rest[1 : max(end - 1, 0)], rest[end + 1 :])


def _free_names(declaration: Declaration) -> set[str]:
    """The names in a declaration that are neither members nor hidden by a local."""
    tokens = [token for arguments in declaration.attributes.values() for token in arguments]
    tokens += declaration.tokens
    names: set[str] = set()
    scopes: list[set[str]] = [set()]
    coming: set[str] = set()  # Parameters and `for` variables, which belong to the next block.
    declared = ""  # A local is visible only after its own statement.
    in_header, declaring = declaration.kind == "fn", False
    for position, token in enumerate(tokens):
        before, after = tokens[position - 1], tokens[position + 1 : position + 2]
        if token == "{":
            scopes.append(coming)
            coming, in_header = set(), False
        elif token == "}":
            scopes.pop()
        elif token == ";":
            (coming if in_header else scopes[-1]).add(declared)
            declared = ""
        elif token == "for":
            in_header = True
        elif token in ("let", "var", "const"):
            declaring = True
        elif not token.isidentifier() or before in (".", "@"):
            continue
        elif declaring:
            if before != "<":
                declared, declaring = token, False
        elif after == [":"] and len(scopes) == 1 and in_header:
            coming.add(token)
        elif after == [":"] and declaration.kind == "struct":
            continue
        elif not any(token in scope for scope in scopes) and not (token in coming and len(scopes) > 1):
            names.add(token)
    return names
