"""From Python 3.13 on, Ctrl-C at a conditional jump back skips that function's own `with` and `finally`.

That is https://github.com/python/cpython/issues/130279. It would strand a lock or leak a buffer, so such a
loop goes in a function of its own. This holds the rule on any Python.
"""

import ast
from pathlib import Path

import wgpu_native_ffi as wn


def may_jump_back_conditionally(node):
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
        return any(each.ifs for each in node.generators)
    if isinstance(node, ast.While) and not isinstance(node.test, ast.Constant):
        return True
    return isinstance(node, ast.For | ast.While) and ends_conditionally(node.body)


def ends_conditionally(body):
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return not last.orelse or ends_conditionally(last.body) or ends_conditionally(last.orelse)
    return isinstance(last, ast.While)


def exposed_lines(node, is_guarded=False):
    if is_guarded and may_jump_back_conditionally(node):
        yield node.lineno
    for field, value in ast.iter_fields(node):
        guards = (isinstance(node, ast.With | ast.Try) and field == "body") or (
            isinstance(node, ast.Try) and field in ("handlers", "orelse") and bool(node.finalbody)
        )
        is_own_frame = isinstance(node, ast.FunctionDef | ast.Lambda | ast.GeneratorExp)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from exposed_lines(child, guards or (is_guarded and not is_own_frame))


def test_no_loop_lets_ctrl_c_skip_a_clean_up():
    assert [*exposed_lines(ast.parse("with lock:\n  for x in xs:\n    if x: break"))] == [2]
    sources = Path(wn.__file__).parent.rglob("*.py")
    assert not [f"{path}:{line}" for path in sources for line in exposed_lines(ast.parse(path.read_text()))]
