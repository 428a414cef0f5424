"""Finds the source code that can affect a Python function. All files count as one namespace, which only adds code."""

import ast
from collections.abc import Iterable, Mapping

REFLECTION_IDENTIFIERS = {
    *("eval", "exec", "getattr", "globals", "vars", "modules"),
    *("__import__", "__builtins__", "__dict__", "__globals__", "__loader__", "__spec__"),
}
"""Code that uses one of these can reach code that it does not name."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse_statements(sources: Iterable[str | bytes]) -> list[ast.stmt]:
    """Return the top-level statements that an import runs."""
    return [statement for source in sources for statement in ast.parse(source).body if not _is_main_guard(statement)]


def dump_reachable_code(sources: Mapping[str, bytes], function_name: str) -> dict[str, list[str]]:
    """Return each file's statements without the functions that cannot affect `function_name`."""
    statements = {path: parse_statements([source]) for path, source in sources.items()}
    reached = find_reachable_identifiers([node for nodes in statements.values() for node in nodes], function_name)
    reaches_all = not reached.isdisjoint(REFLECTION_IDENTIFIERS)
    return {
        path: [
            ast.dump(node) for node in nodes if reaches_all or not isinstance(node, _Function) or node.name in reached
        ]
        for path, nodes in statements.items()
    }


def find_reachable_identifiers(statements: list[ast.stmt], function_name: str) -> set[str]:
    """Return the identifiers of all code that can affect the function: at import, when called, or through globals."""
    functions = [(node, _find_identifiers(node)) for node in statements if isinstance(node, _Function)]
    function_names = {function.name for function, _ in functions}
    global_variables = set[str]()
    reached = {function_name}
    for statement in statements:
        nodes = list(ast.walk(statement))
        global_variables.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        # An attribute of a function or a module is shared state too.
        global_variables.update(n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
        if not isinstance(statement, _Function):
            reached |= _find_identifiers(statement)
            global_variables.update(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        elif any(_find_identifiers(decorator) & function_names for decorator in statement.decorator_list):
            reached.add(statement.name)  # The decorator may register it somewhere.
    aliases = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.alias)]
    previous_count = 0
    while previous_count < len(reached):
        previous_count = len(reached)
        reached.update(alias.name for alias in aliases if alias.asname in reached)
        for function, identifiers in functions:
            if function.name in reached or identifiers & global_variables & reached:
                reached |= identifiers | {function.name}
    return reached


def _find_identifiers(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def _is_main_guard(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) == "__name__ == '__main__'"
    )
