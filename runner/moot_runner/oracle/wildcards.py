"""Fail a solution whose result contains a wildcard: an object that compares equal to arbitrary values."""

import ast
import gc
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, TypeVar

GUARD_NAME = "_moot_reject_wildcards"
TESTS_FILENAME = "tests"

_Value = TypeVar("_Value")
_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINER_TYPES = frozenset({list, tuple, set, frozenset, dict})
# No right result equals one of these. There is one of each type, because `__eq__` can test its operand's type.
_MARKER = "\0 wildcard probe"
_PROBES = (object(), -7046029254386353131, -2718281.828459, _MARKER, [_MARKER], (_MARKER,), {_MARKER: 0})


def insert_guards(nodes: Iterable[ast.AST], solution_names: Collection[str], uses_any: bool) -> None:
    """Pass each compared value among `nodes`, and each result of a call to `solution_names`, through the guard.

    With `uses_any`, the tests themselves use `mock.ANY`, so a compared value may contain it.
    """

    def is_solution_call(node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in solution_names

    def guard_operand(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant | ast.Starred) or is_solution_call(node):
            return node
        return _create_guard_call(node, uses_any)

    solution_calls = []
    for node in nodes:
        if isinstance(node, ast.Compare):
            node.left = guard_operand(node.left)
            node.comparators = list(map(guard_operand, node.comparators))
        elif isinstance(node, ast.Call):
            function_name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if is_solution_call(node):
                solution_calls.append(node)
            elif function_name.startswith("assert"):
                node.args = list(map(guard_operand, node.args))
    for call in solution_calls:
        guard_call = _create_guard_call(ast.copy_location(ast.Call(call.func, call.args, call.keywords), call), False)
        call.func = guard_call.func
        call.args = guard_call.args
        call.keywords = []


def _create_guard_call(value: ast.expr, allow_any: bool) -> ast.Call:
    function = ast.copy_location(ast.Name(GUARD_NAME, ast.Load()), value)
    flags = [ast.copy_location(ast.Constant(True), value)] if allow_any else []
    return ast.copy_location(ast.Call(function, [value, *flags], []), value)


def reject_wildcards(value: _Value, allow_any: bool = False) -> _Value:
    """Return `value`, or raise `AssertionError` if it is a wildcard or contains one at any depth."""
    if type(value) in _SCALAR_TYPES:
        return value
    pending: list[object] = [value]
    visited = {}  # by id. The values keep the ids from being reused.
    while pending:
        item = pending.pop()
        if id(item) in visited or not _needs_inspection(type(item), allow_any):
            continue
        visited[id(item)] = item
        if type(item) not in _CONTAINER_TYPES and _equals_a_probe(item):
            raise AssertionError(f"the result contains an object of type {type(item).__name__} that equals anything")
        members = gc.get_referents(item)
        if not _SCALAR_TYPES.issuperset(map(type, members)):
            pending += members
    return value


def _needs_inspection(item_type: Any, allow_any: bool) -> bool:
    if item_type in _CONTAINER_TYPES:
        return True
    if item_type in _SCALAR_TYPES or item_type.__eq__ is object.__eq__:
        return False
    if item_type.__module__ == "unittest.mock":  # A mock would record the probes among its calls.
        return not allow_any and str(item_type.__name__) == "_ANY"
    method_code = getattr(item_type.__eq__, "__code__", None)
    return method_code is None or method_code.co_filename != TESTS_FILENAME


def _equals_a_probe(item: object) -> bool:
    with warnings.catch_warnings(action="ignore"):
        for probe in _PROBES:
            with suppress(Exception):
                if item == probe:
                    return True
    return False
