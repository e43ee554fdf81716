"""R literals in a hub's `validations.yml`, parsed as data and never evaluated."""

import ast
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any


@dataclass(frozen=True)
class RExpression:
    """The source of a YAML scalar tagged `!expr`."""

    source: str

    def parse_literal(self) -> Any:
        """Parse strings, numbers, `NULL`, `c()`, `list()`, `weeks()` and `days()`, or raise `ValueError`."""
        # Python's grammar covers these forms, once the namespace and the integer suffix are removed.
        source = re.sub(r"""('[^']*'|"[^"]*")|lubridate::|(?<=\d)L\b""", r"\1", self.source)
        try:
            return _convert_node(ast.parse(source.strip(), mode="eval").body)
        except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
            raise ValueError(f"unsupported R expression {self.source!r}") from None


def _convert_node(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.Name("NULL"):
            return None
        case ast.Call(ast.Name("c" | "list"), items, []):
            return [_convert_node(item) for item in items]
        case ast.Call(ast.Name("c" | "list"), [], keywords):
            return {keyword.arg: _convert_node(keyword.value) for keyword in keywords}
        case ast.Call(ast.Name("weeks" | "days" as unit), [ast.Constant(int(count))], []):
            return timedelta(**{unit: count})
    raise ValueError
