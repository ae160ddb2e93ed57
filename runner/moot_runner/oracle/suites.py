"""Compile a task's Python tests, and determine how they are run."""

import ast
import builtins
import re
import warnings
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from moot_runner.oracle.wildcards import TESTS_FILENAME, insert_guards

_PYTEST_HOOK = re.compile(r"(setup|teardown)(_\w+)?$")
_PYTEST_FEATURE = re.compile(r"\bfixture\b|\bmark\.|\bpytest_generate_tests\b")
_PREDEFINED_NAMES = frozenset({"__name__", *dir(builtins)})


class InvalidSuiteError(Exception):
    """The tests cannot be run in full, whatever the solution."""


class Suite(NamedTuple):
    """`uncalled_tests` are left to a test runner. `required_names` are those that a solution must define."""

    code: CodeType
    uncalled_tests: list[str]
    required_names: set[str]
    called_names: set[str]
    imported_modules: set[str]
    needs_pytest: bool


class _WithoutMain(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant(0) if _starts_runner(node) else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if any(map(_starts_runner, ast.walk(node))) else node


def _starts_runner(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("unittest.main", "pytest.main")


class _Names:
    """The names that the tests use, by role. `indirect` are parameters and aliases, which can hold the solution."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self.called: set[str] = set()
        self.read: set[str] = set()
        self.bound: set[str] = set()
        self.indirect: set[str] = set()
        self.modules: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Name):
                (self.read if isinstance(node.ctx, ast.Load) else self.bound).add(node.id)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                self.called.add(node.func.id)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.bound.add(node.name)
            elif isinstance(node, ast.arg):
                self.bound.add(node.arg)
                self.indirect.add(node.arg)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        if isinstance(node, ast.ImportFrom) and node.module == "solution":
            self.read.update(alias.name for alias in node.names if alias.name != "*")
            self.indirect.update(alias.asname for alias in node.names if alias.asname)
            return
        self.bound.update((alias.asname or alias.name).partition(".")[0] for alias in node.names)
        if isinstance(node, ast.Import):
            self.modules.update(alias.name for alias in node.names)


@lru_cache(8)
def compile_suite(source: str, entry_point: str | None) -> Suite:
    """Compile the tests in `source` without running them. Raise `SyntaxError` or `InvalidSuiteError`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, TESTS_FILENAME)
        if ".main(" in source:
            tree = ast.fix_missing_locations(_WithoutMain().visit(tree))
        nodes = [node for node in ast.walk(tree) if not isinstance(node, ast.Constant | ast.expr_context)]
        names = _Names(nodes)
        required_names = {entry_point} if entry_point else names.read - names.bound - _PREDEFINED_NAMES
        definitions = [
            node
            for node in tree.body
            if isinstance(node, ast.ClassDef)
            or (isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name not in names.called)
        ]
        uncalled_tests = [node.name for node in definitions if _is_test(node, entry_point)]
        # A list, so that every definition is validated.
        needs_pytest = any([_needs_pytest(node, 0) for node in definitions])
        if uncalled_tests and "pytest" in source and _PYTEST_FEATURE.search(source):
            needs_pytest = True
        insert_guards(nodes, required_names | names.indirect, "ANY" in source)
        code = compile(tree, TESTS_FILENAME, "exec", dont_inherit=True)
    needs_pytest = needs_pytest and uncalled_tests not in ([], ["check"])
    return Suite(code, uncalled_tests, required_names, names.called, names.modules, needs_pytest)


def _is_test(node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef, entry_point: str | None) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or _is_unittest_class(node)
    if node.name == "check" and len(node.args.args) <= 1:
        if node.args.args and not entry_point:
            raise InvalidSuiteError("check(candidate) needs the task's entry_point")
        return True
    return node.name.startswith("test")


def _is_unittest_class(node: ast.ClassDef) -> bool:
    return "TestCase" in "".join(map(ast.unparse, node.bases))


def _needs_pytest(node: ast.stmt, implicit_argument_count: int) -> bool:
    """Check whether `node` is or contains a setup function, or a test that takes fixtures."""
    if isinstance(node, ast.ClassDef):
        is_pytest_class = node.name.startswith("Test") and not _is_unittest_class(node)
        return is_pytest_class and any([_needs_pytest(method, 1) for method in node.body])
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    if not node.name.startswith("test"):
        return bool(_PYTEST_HOOK.match(node.name))
    if isinstance(node, ast.AsyncFunctionDef):
        raise InvalidSuiteError(f"{node.name} is asynchronous, and pytest runs without plugins")
    return len(node.args.args) - len(node.args.defaults) > implicit_argument_count
