"""Split WGSL text into tokens and top-level declarations.

This is not a full parser. It finds each declaration's name, attributes and extent, and leaves types,
expressions and function bodies as lists of tokens. A *position* is an index into a list of tokens.

`blank_comments`, `tokenize` and `check_depth` accept any text. The other functions assume valid syntax, so
call them only on a module that wgpu-native has compiled.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...errors import ShaderError

# Matches a whole line comment, such as "// note", or the "/*" that opens a block comment.
_COMMENT_START = re.compile(r"//[^\n\v\f\r\x85\u2028\u2029]*|/\*")
# Matches "/*" or "*/".
_BLOCK_COMMENT_MARK = re.compile(r"/\*|\*/")

# Matches "0xffu" or "0x1.8p-3".
_HEX_NUMBER = r"0[xX][\w.]+(?:(?<=[pP])[+-]\w+)?"
# Matches "12u", ".5" or "1e-3f".
_DECIMAL_NUMBER = r"\.?\d(?:[eE][+-]|[\w.])*"
# Matches a name or keyword, such as "vec4f" or "größe". \w alone would stop at a combining mark.
_NAME = r"(?:\w|[^\x00-\x7f\s\u200e\u200f])+"
# Matches any other single character, such as "<". WGSL counts U+200E and U+200F as blank space.
_PUNCTUATION = r"[^\s\u200e\u200f]"
_TOKEN = re.compile(f"{_HEX_NUMBER}|{_DECIMAL_NUMBER}|{_NAME}|{_PUNCTUATION}")

# Matches a name after which "<" opens a template list and is not a comparison, such as "array" or "mat2x3".
_TEMPLATED_NAME = re.compile(r"array|atomic|bitcast|ptr|vec\d|mat\dx\d")
# Matches an operator of two characters with a space between them, such as "< <" or "! =".
_SPLIT_OPERATOR = re.compile(r"< <|> >|& &|\| \||[<>=!] =")

_DECLARATION_KEYWORDS = {"alias", "const", "const_assert", "fn", "override", "struct", "var"}
_UNARY_OPERATORS = {"-", "!", "~", "*", "&"}

# The compiler takes up to about 800 bytes of stack for an operator, and 5,000 for a level of brackets.
MAX_DEPTH = 1200  # In operators. This keeps the compiler within 1 MiB of stack.
NESTING_WEIGHT = 6  # A level of brackets counts as this many operators.

# The tokens between the parentheses of each ``@name(...)``, by name.
Attributes: TypeAlias = dict[str, list[str]]


class Edit(NamedTuple):
    """Text that replaces a module's tokens from the position ``start`` up to, but not including, ``stop``."""

    start: int
    stop: int
    text: str

    @staticmethod
    def insert(position: int, text: str) -> Edit:
        """Return an edit that adds text before the token at ``position``, and removes nothing."""
        return Edit(position, position, text)


@dataclass
class Declaration:
    """One item at the top level of a module, such as ``@group(0) @binding(1) var<uniform> scale: f32;``.

    The positions count from the start of the module.
    """

    kind: str = ""  # The keyword, such as "var" or "fn".
    name: str = ""
    attributes: Attributes = field(default_factory=dict)
    template: list[str] = field(default_factory=list)  # The tokens between the brackets of ``var<...>``.
    tokens: list[str] = field(default_factory=list)  # The tokens after the name.
    start: int = 0  # The position of the first token, which may belong to an attribute.
    name_position: int = 0

    @property
    def type(self) -> list[str]:
        """The tokens of the type in ``name: type = value;``. The list is empty if the type is left out."""
        return self.tokens[1 : self._find_end_of_type()] if self.tokens[0] == ":" else []

    @property
    def value(self) -> list[str]:
        """The tokens of the value in ``name: type = value;``. The list is empty if there is no value."""
        return self.tokens[self._find_end_of_type() + 1 : -1]

    @property
    def parameters_start(self) -> int:
        """The position of the token after a function's opening parenthesis."""
        return self.name_position + 2

    @property
    def body_start(self) -> int:
        """The position of the token after a function's opening brace."""
        return self.name_position + 2 + self.tokens.index("{")

    @property
    def end(self) -> int:
        """The position of the declaration's last token."""
        return self.name_position + len(self.tokens)

    @property
    def fields(self) -> list[tuple[Attributes, str, list[str]]]:
        """The attributes, name and type tokens of each member of a struct, or parameter of a function."""
        inside_brackets = self.tokens[1 : find_closing_bracket(self.tokens, 0)]
        fields = []
        for item in split_list(inside_brackets):
            attributes, rest = _take_attributes(item)  # The rest is "name : type".
            fields.append((attributes, rest[0], rest[2:]))
        return fields

    def _find_end_of_type(self) -> int:
        """Return the index in ``tokens`` of the first "=" or ";" that is outside all parentheses."""
        index = 0
        while self.tokens[index] not in ("=", ";"):
            if self.tokens[index] == "(":
                index = find_closing_bracket(self.tokens, index)
            index += 1
        return index


Declarations: TypeAlias = dict[str, Declaration]


def tokenize(source: str) -> list[str]:
    """Return the tokens of WGSL text, without comments. Each character of an operator is a separate token."""
    return _TOKEN.findall(blank_comments(source))


def join_tokens(tokens: list[str]) -> str:
    """Return the text of an expression, with operators such as ``<<`` put together again."""
    return _SPLIT_OPERATOR.sub(lambda match: match[0].replace(" ", ""), " ".join(tokens))


def apply_edits(source: str, edits: list[Edit]) -> str:
    """Return the source with the edits made, and without its comments.

    Several insertions at one position end up sorted by their text.
    """
    text = blank_comments(source)
    offsets = [match.start() for match in _TOKEN.finditer(text)]
    # Working backwards leaves the offsets of the remaining edits valid.
    for start, stop, replacement in sorted(edits, reverse=True):
        before = text[: offsets[start]]
        after = text[offsets[stop] :]
        text = f"{before} {replacement} {after}"
    return text


@dataclass
class _OpenBracket:
    """The depths that `check_depth` tracks inside one pair of brackets."""

    item_depth: int  # The depth at which each item or statement in the brackets starts.
    deepest: int  # The greatest depth that has been reached in them.


def check_depth(tokens: list[str]) -> None:
    """Raise `ShaderError` for text that would overflow the stack of wgpu-native's compiler.

    The compiler recurses without a limit. The *depth* estimates its recursion: each operator of an expression
    adds 1, and each open bracket adds `NESTING_WEIGHT`. So do the two ways to nest without such a bracket:
    a run of unary operators, as in ``- - x``, and ``array<``.

    After ")" or "]" the expression goes on from the greatest depth inside, less the bracket's own weight. A
    comma, a semicolon or the end of a block starts a new item, at the depth of the brackets around it.
    """
    brackets = [_OpenBracket(0, 0)]  # The first entry stands for the module itself.
    depth = 0
    for position, token in enumerate(tokens):
        if token in ("(", "[", "{"):
            depth += NESTING_WEIGHT
            brackets.append(_OpenBracket(depth, depth))
        elif token in (")", "]", "}") and len(brackets) > 1:
            closed = brackets.pop()
            if token == ")":
                depth = closed.deepest - NESTING_WEIGHT
            elif token == "]":  # An index counts as one more operator.
                depth = closed.deepest - NESTING_WEIGHT + 1
            elif tokens[position + 1 : position + 2] == ["else"]:  # So does each link of an else-if chain.
                depth = closed.item_depth - NESTING_WEIGHT + 1
            else:
                depth = brackets[-1].item_depth
        elif token in (",", ";"):
            depth = brackets[-1].item_depth
        elif len(token) == 1 and not token.isalnum():
            previous = tokens[position - 1]
            is_repeated_unary = token in _UNARY_OPERATORS and previous in _UNARY_OPERATORS
            opens_array_type = token == "<" and previous == "array"
            depth += NESTING_WEIGHT if is_repeated_unary or opens_array_type else 1

        brackets[-1].deepest = max(brackets[-1].deepest, depth)
        if depth > MAX_DEPTH:
            raise ShaderError(
                f"The WGSL nests too deeply for the compiler: the limit is {MAX_DEPTH:,} operators in one "
                f"expression or else-if chain, and a level of brackets counts as {NESTING_WEIGHT}. "
                "Split it up with `let`, or use a loop."
            )


def parse(tokens: list[str]) -> Declarations:
    """Return a module's declarations by name. Directives and ``const_assert`` have none, and are left out."""
    declarations = {}
    for start, item in _top_level_items(tokens):
        declaration = _parse_declaration(start, item)
        if declaration is not None and declaration.kind != "const_assert":
            declarations[declaration.name] = declaration
    return declarations


def find_reachable(declarations: Declarations, name: str) -> list[Declaration]:
    """Return the declaration ``name`` and all that it uses, directly or indirectly, in the module's order."""
    reached = {name}
    unvisited = [name]
    while unvisited:
        used_names = _find_free_names(declarations[unvisited.pop()]) & declarations.keys()
        for used_name in used_names - reached:
            reached.add(used_name)
            unvisited.append(used_name)
    return [declaration for declaration in declarations.values() if declaration.name in reached]


def resolve_alias(declarations: Declarations, tokens: list[str]) -> list[str]:
    """Follow a chain of ``alias`` declarations, and return the tokens of the type at its end."""
    while len(tokens) <= 1:
        declaration = declarations.get(tokens[0])
        if declaration is None or declaration.kind != "alias":
            break
        tokens = declaration.value
    return tokens


def find_closing_bracket(tokens: list[str], start: int) -> int:
    """Return the position of the bracket that closes the one at ``start``, or the count of tokens if none."""
    opening = tokens[start]
    closing = {"(": ")", "{": "}", "[": "]", "<": ">"}[opening]
    depth = 0
    for position in range(start, len(tokens)):
        if tokens[position] == opening:
            depth += 1
        elif tokens[position] == closing:
            depth -= 1
        if depth == 0:
            return position
    return len(tokens)


def split_list(tokens: list[str]) -> list[list[str]]:
    """Cut a list into its items, at the commas that are outside all parentheses and template lists."""
    items: list[list[str]] = [[]]
    open_templates = 0
    position = 0
    while position < len(tokens):
        token = tokens[position]
        last = position  # The last position that this step consumes.
        if token == "(":
            last = find_closing_bracket(tokens, position)
        elif token == "<" and _TEMPLATED_NAME.fullmatch(tokens[position - 1]):
            open_templates += 1
        elif token == ">" and open_templates:
            open_templates -= 1

        if token == "," and not open_templates:
            items.append([])
        else:
            items[-1] += tokens[position : last + 1]
        position = last + 1
    return [item for item in items if item]


def blank_comments(source: str) -> str:
    """Replace the comments by spaces, so that every token keeps its line and column."""
    pieces = []
    offset = 0
    while opening := _COMMENT_START.search(source, offset):
        pieces.append(source[offset : opening.start()])
        offset = opening.end()
        if opening[0] == "/*":
            offset = _skip_block_comment(source, offset)
        comment_lines = source[opening.start() : offset].split("\n")
        pieces.append("\n".join(" " * len(line) for line in comment_lines))
    pieces.append(source[offset:])
    return "".join(pieces)


def _skip_block_comment(source: str, offset: int) -> int:
    """Return the offset after the block comment whose "/*" ends at ``offset``. Block comments nest.

    If the comment is never closed, the result is the offset after its last "/*" or "*/".
    """
    depth = 1
    while depth:
        mark = _BLOCK_COMMENT_MARK.search(source, offset)
        if mark is None:
            break
        offset = mark.end()
        depth += 1 if mark[0] == "/*" else -1
    return offset


def _take_attributes(tokens: list[str]) -> tuple[Attributes, list[str]]:
    """Return the leading attributes, such as ``@compute`` or ``@group(0)``, and the tokens after them."""
    attributes = {}
    position = 0
    while tokens[position : position + 1] == ["@"]:
        has_arguments = tokens[position + 2] == "("
        last = find_closing_bracket(tokens, position + 2) if has_arguments else position + 1
        name = tokens[position + 1]
        attributes[name] = tokens[position + 3 : last]
        position = last + 1
    return attributes, tokens[position:]


def _top_level_items(tokens: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the position and the tokens of each item of a module. An item ends with ";" or with a block."""
    start = 0
    position = 0
    while position < len(tokens):
        token = tokens[position]
        if token == "{":
            position = find_closing_bracket(tokens, position)
        if token in ("{", ";"):
            yield start, tokens[start : position + 1]
            start = position + 1
        position += 1


def _parse_declaration(start: int, item: list[str]) -> Declaration | None:
    """Parse the item at the position ``start``. Return None if it is a directive or a lone semicolon."""
    attributes, (keyword, *rest) = _take_attributes(item)
    if keyword not in _DECLARATION_KEYWORDS:
        return None

    if rest[0] == "<":
        name_index = find_closing_bracket(rest, 0) + 1
        template = rest[1 : name_index - 1]
    else:
        name_index = 0
        template = []
    rest_position = start + len(item) - len(rest)
    return Declaration(
        kind=keyword,
        name=rest[name_index],
        attributes=attributes,
        template=template,
        tokens=rest[name_index + 1 :],
        start=start,
        name_position=rest_position + name_index,
    )


def _find_free_names(declaration: Declaration) -> set[str]:
    """Return the names in a declaration that may refer to other top-level declarations.

    That leaves out the names of members, and any name where a parameter or a local variable hides it.
    """
    tokens = [token for arguments in declaration.attributes.values() for token in arguments]
    tokens += declaration.tokens

    free_names: set[str] = set()
    scopes: list[set[str]] = [set()]  # The local names of each open block. The first is outside all blocks.
    # A header is the part of a function or a `for` before its brace. Its names belong to the next block.
    is_in_header = declaration.kind == "fn"
    header_names: set[str] = set()
    expects_local_name = False  # True between `let`, `var` or `const` and the name that it declares.
    new_local = ""  # A local is visible only after its own statement, so it waits here until the ";".

    for position, token in enumerate(tokens):
        precedes_colon = tokens[position + 1 : position + 2] == [":"]
        is_in_block = len(scopes) > 1
        if token == "{":
            scopes.append(header_names)
            header_names = set()
            is_in_header = False
        elif token == "}":
            scopes.pop()
        elif token == ";":
            scope = header_names if is_in_header else scopes[-1]
            scope.add(new_local)
            new_local = ""
        elif token == "for":
            is_in_header = True
        elif token in ("let", "var", "const"):
            expects_local_name = True
        elif not token.isidentifier() or _is_member_or_attribute(tokens, position):
            continue
        elif expects_local_name:
            if tokens[position - 1] != "<":  # In `var<function> x`, the first name is an address space.
                new_local = token
                expects_local_name = False
        elif precedes_colon and is_in_header and not is_in_block:  # The token names a parameter.
            header_names.add(token)
        elif precedes_colon and declaration.kind == "struct":  # The token names a member.
            continue
        else:
            # A `for` variable is visible in the rest of its header, but a parameter only in the body.
            is_loop_variable = is_in_block and token in header_names
            if not is_loop_variable and not any(token in scope for scope in scopes):
                free_names.add(token)
    return free_names


def _is_member_or_attribute(tokens: list[str], position: int) -> bool:
    """Return whether the name at ``position`` stands as in ``x.name``, ``@name`` or ``@builtin(name)``."""
    return tokens[position - 1] in (".", "@") or tokens[position - 3 : position - 1] == ["@", "builtin"]
