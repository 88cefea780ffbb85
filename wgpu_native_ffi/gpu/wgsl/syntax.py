"""WGSL text as tokens and top-level declarations.

`tokenize` and `check_depth` take any text. The rest trusts the syntax, which the library has compiled.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ...errors import ShaderError

_COMMENT_MARK = re.compile(r"//[^\n\v\f\r\x85\u2028\u2029]*|/\*")
_BLOCK_MARK = re.compile(r"/\*|\*/")
_NAME = r"(?:\w|[^\x00-\x7f\s\u200e\u200f])+"  # \w alone would stop at a combining mark.
_TOKEN = re.compile(rf"0[xX][\w.]+(?:(?<=[pP])[+-]\w+)?|\.?\d(?:[eE][+-]|[\w.])*|{_NAME}|[^\s\u200e\u200f]")
_KINDS = {"alias", "const", "const_assert", "fn", "override", "struct", "var"}
_TEMPLATED = re.compile(r"array|atomic|bitcast|ptr|vec\d|mat\dx\d")
_TWO_TOKENS = re.compile(r"< <|> >|& &|\| \||[<>=!] =")

# The compiler takes up to about 800 bytes of stack for an operator and 5,000 for a level of brackets.
# These keep it within 1 MiB.
MAX_DEPTH = 1200
NESTING_WEIGHT = 6


@dataclass
class Declaration:
    """One item at the top of a module. ``tokens`` are those after its name.

    ``start`` and ``name_at`` are the positions of its first token and its name among the module's tokens.
    """

    kind: str = ""
    name: str = ""
    attributes: dict[str, list[str]] = field(default_factory=dict)
    template: list[str] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    start: int = 0
    name_at: int = 0

    @property
    def type(self) -> list[str]:
        """Of ``name: type = value;``. It is empty if it is left out."""
        return self.tokens[1 : self._equals()] if self.tokens[0] == ":" else []

    @property
    def value(self) -> list[str]:
        return self.tokens[self._equals() + 1 : -1]

    @property
    def body_at(self) -> int:
        """The position of the token after a function's opening brace."""
        return self.name_at + 2 + self.tokens.index("{")

    @property
    def end(self) -> int:
        """The position of its last token."""
        return self.name_at + len(self.tokens)

    @property
    def fields(self) -> list[tuple[dict[str, list[str]], str, list[str]]]:
        """A struct's members or a function's parameters: the attributes, name and type of each."""
        items = map(take_attributes, split(self.tokens[1 : closing(self.tokens, 0)]))
        return [(attributes, rest[0], rest[2:]) for attributes, rest in items]

    def _equals(self) -> int:
        position = 0
        while self.tokens[position] not in "=;":
            position = closing(self.tokens, position) if self.tokens[position] == "(" else position
            position += 1
        return position


Declarations: TypeAlias = dict[str, Declaration]


def tokenize(source: str) -> list[str]:
    return _TOKEN.findall(without_comments(source))


def join(tokens: list[str]) -> str:
    """An expression's text."""
    return _TWO_TOKENS.sub(lambda match: match[0][::2], " ".join(tokens))


def splice(source: str, edits: list[tuple[int, int, str]]) -> str:
    """The source without comments. Each edit puts its text in place of tokens ``start`` up to ``stop``."""
    text = without_comments(source)
    offsets = [match.start() for match in _TOKEN.finditer(text)]
    for start, stop, new in sorted(edits, reverse=True):
        text = f"{text[: offsets[start]]} {new} {text[offsets[stop] :]}"
    return text


def check_depth(tokens: list[str]) -> None:
    """Refuse what would overflow the stack of the library's compiler, which recurses without a limit."""
    brackets = [[0, 0]]  # For each open one: the depth at which an item starts, and the deepest so far
    depth = 0
    for position, token in enumerate(tokens):
        if token in ("(", "[", "{"):
            depth += NESTING_WEIGHT
            brackets.append([depth, depth])
        elif token in (")", "]", "}") and len(brackets) > 1:
            start, deepest = brackets.pop()
            depth = (start if token == "}" else deepest) - NESTING_WEIGHT + (token != ")")
            if token == "}" and tokens[position + 1 : position + 2] != ["else"]:
                depth = brackets[-1][0]
        elif token in (",", ";"):
            depth = brackets[-1][0]
        elif len(token) == 1 and not token.isalnum():
            nests = token in "-!~*&" and tokens[position - 1] in "-!~*&"
            depth += NESTING_WEIGHT if nests or (token == "<" and tokens[position - 1] == "array") else 1
        brackets[-1][1] = max(brackets[-1][1], depth)
        if depth > MAX_DEPTH:
            raise ShaderError(
                f"The WGSL nests too deeply for the compiler: the limit is {MAX_DEPTH:,} operators in one "
                f"expression or else-if chain, and a level of brackets counts as {NESTING_WEIGHT}. "
                "Split it up with `let`, or use a loop."
            )


def parse(tokens: list[str]) -> Declarations:
    """The module's declarations by name."""
    declarations = (_declaration(start, item) for start, item in _items(tokens))
    return {each.name: each for each in declarations if each.kind in _KINDS - {"const_assert"}}


def reachable(declarations: Declarations, name: str) -> list[Declaration]:
    """The declarations that ``name`` uses, directly or not."""
    seen, waiting = {name}, [name]
    while waiting:
        for used in _free_names(declarations[waiting.pop()]) & declarations.keys() - seen:
            seen.add(used)
            waiting.append(used)
    return [each for each in declarations.values() if each.name in seen]


def unaliased(declarations: Declarations, tokens: list[str]) -> list[str]:
    """The type that a type's tokens stand for."""
    while not tokens[1:] and (declared := declarations.get(tokens[0])) and declared.kind == "alias":
        tokens = declared.value
    return tokens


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


def split(tokens: list[str]) -> list[list[str]]:
    """The items of a list, cut at the commas that are outside all brackets."""
    items: list[list[str]] = [[]]
    position = templates = 0
    while position < len(tokens):
        token, end = tokens[position], position
        if token == "(":
            end = closing(tokens, position)
        elif token == "<" and _TEMPLATED.fullmatch(tokens[position - 1]):
            templates += 1
        elif token == ">" and templates:
            templates -= 1
        if token == "," and not templates:
            items.append([])
        else:
            items[-1] += tokens[position : end + 1]
        position = end + 1
    return [item for item in items if item]


def take_attributes(tokens: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The leading ``@name(arguments)``, and the tokens after them."""
    attributes, position = {}, 0
    while tokens[position : position + 1] == ["@"]:
        end = closing(tokens, position + 2) if tokens[position + 2] == "(" else position + 1
        attributes[tokens[position + 1]] = tokens[position + 3 : end]
        position = end + 1
    return attributes, tokens[position:]


def without_comments(source: str) -> str:
    """Replace the comments by spaces, so that every token keeps its line and column."""
    kept, position = [], 0
    while mark := _COMMENT_MARK.search(source, position):
        kept.append(source[position : mark.start()])
        position, depth = mark.end(), int(mark[0] == "/*")
        while depth and (inner := _BLOCK_MARK.search(source, position)):  # Block comments nest.
            position, depth = inner.end(), depth + (1 if inner[0] == "/*" else -1)
        kept.append("\n".join(" " * len(line) for line in source[mark.start() : position].split("\n")))
    return "".join([*kept, source[position:]])


def _items(tokens: list[str]) -> Iterator[tuple[int, list[str]]]:
    start = position = 0
    while position < len(tokens):
        if tokens[position] in ("{", ";"):
            position = closing(tokens, position) if tokens[position] == "{" else position
            yield start, tokens[start : position + 1]
            start = position + 1
        position += 1


def _declaration(start: int, item: list[str]) -> Declaration:
    attributes, (kind, *rest) = take_attributes(item)
    if kind not in _KINDS:
        return Declaration()
    end = closing(rest, 0) + 1 if rest[0] == "<" else 0
    name_at = start + len(item) - len(rest) + end
    return Declaration(
        kind, rest[end], attributes, rest[1 : max(end - 1, 0)], rest[end + 1 :], start, name_at
    )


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
        elif (
            not token.isidentifier()
            or before in (".", "@")
            or tokens[position - 3 : position - 1] == ["@", "builtin"]
        ):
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
