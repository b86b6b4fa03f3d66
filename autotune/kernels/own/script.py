"""Running a user's file and its functions, so that any mistake is reported with its line."""

import ast
import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from autotune.errors import KernelFileError

T = TypeVar("T")


class Script:
    def __init__(self, path: Path, text: str, templates: Mapping[str, str]) -> None:
        """`templates` are the texts of the files that it names, by the name it gives them, as far as they are read."""
        self.path, self.text, self.templates = path, text, dict(templates)
        module = types.ModuleType(f"autotune_kernel_{path.stem}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        self.names: dict[str, Any] = vars(module)
        with self.running():
            tree = ast.parse(text, str(path))
            exec(compile(tree, str(path), "exec"), self.names)
        self._definitions = {name: node for node in tree.body for name in _defined(node)}

    def refuse(self, name: str, cause: object) -> NoReturn:
        line = f", line {node.lineno}" if (node := self._definitions.get(name)) else ""
        raise KernelFileError(f"{self.path}{line}: `{name}` {cause}")

    def value(self, name: str, kind: type[T], wanted: str, default: T | None = None) -> T:
        if name not in self.names and default is None:
            self.refuse(name, f"is missing; it should be {wanted}")
        return self.checked(name, self.names.get(name, default), kind, f"be {wanted}")

    def checked(self, name: str, value: object, kind: type[T], wanted: str) -> T:
        try:
            return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), kind)
        except (msgspec.ValidationError, TypeError):
            self.refuse(name, f"should {wanted}; got {value!r:.200}")

    def takes(self, name: str, offered: Mapping[str, object] | list[str]) -> list[str]:
        """The names that a function asks for, each of which must be on offer."""
        if not callable(function := self.names.get(name)):
            self.refuse(name, "should be a function" if name in self.names else "is missing; it should be a function")
        asked = inspect.signature(function).parameters.values()
        if unknown := [p.name for p in asked if p.name not in offered and p.default is p.empty]:
            self.refuse(name, f"asks for {unknown[0]!r}, but can be given only {', '.join(offered)}")
        return [p.name for p in asked if p.name in offered]

    def call(self, name: str, arguments: Mapping[str, object]) -> Any:
        with self.running(name):
            return self.names[name](**arguments)

    def first_line(self, name: str) -> int | None:
        """Of a string that is written out in the file, with no escape that would shift its lines."""
        node = getattr(self._definitions.get(name), "value", None)
        literal = isinstance(node, ast.Constant) and node.value == self.names[name]
        return node.lineno if node and literal and node.end_lineno - node.lineno == node.value.count("\n") else None

    @contextmanager
    def running(self, name: str = "") -> Iterator[None]:
        """As for any script, modules beside the file can be imported. An error outside it is laid at `name`."""
        sys.path.insert(0, folder := str(self.path.parent))
        try:
            yield
        except (Exception, SystemExit) as error:
            line, cause = last_line(error, str(self.path)), f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and error.filename == str(self.path):
                line, cause = error.lineno, error.msg
            if name and not line:
                self.refuse(name, f"fails with {cause}")
            raise KernelFileError(f"{self.path}{f', line {line}' if line else ''}: {cause}") from None
        finally:
            sys.path.remove(folder)


def last_line(error: BaseException, filename: str) -> int | None:
    """Where in that file an error arose."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame.lineno for frame in frames if frame.filename == filename), None)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef):
        return [node.name]
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _plain(value: Any) -> Any:
    """Ranges, and NumPy's numbers and arrays."""
    if not (isinstance(value, range) or hasattr(value, "tolist")):
        raise TypeError
    return list(value) if isinstance(value, range) else value.tolist()
