"""Runs a user's Python and calls its functions, so that any mistake is reported with its place."""

import ast
import functools
import hashlib
import inspect
import sys
import traceback
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from autotune.errors import KernelFileError

T = TypeVar("T")


class Script(ABC):
    """The names that a user has defined, in a file or in an object."""

    names: dict[str, Any]
    label: str  # for messages
    stem: str  # from which the family's name is made
    folder: Path  # to which relative paths refer
    digest: str
    texts: dict[str, str]  # of the templates and sources that have been read, which a worker need not read again

    @property
    @abstractmethod
    def recipe(self) -> Callable[[], "Script"]:
        """A function that can be pickled, and that makes this script again in another process."""

    def place(self, name: str) -> str:
        return self.label

    def first_line(self, name: str) -> int | None:
        """Gives the line of the file on which a name's string starts, if its later lines follow from that."""
        return None

    def fail(self, name: str, cause: object) -> NoReturn:
        raise KernelFileError(f"{self.place(name)}: `{name}` {cause}")

    def value(self, name: str, expected: type[T], wanted: str, default: T | None = None) -> T:
        if name not in self.names and default is None:
            self.fail(name, f"is missing; it should be {wanted}")
        return self.checked(name, self.names.get(name, default), expected, f"be {wanted}")

    def checked(self, name: str, value: object, expected: type[T], wanted: str) -> T:
        try:
            return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), expected)
        except (msgspec.ValidationError, TypeError):
            self.fail(name, f"should {wanted}; got {value!r:.200}")

    def function(self, name: str, available: Collection[str], default: object = None) -> "Function":
        if name not in self.names and default is None:
            self.fail(name, "is missing; it should be a function")
        return Function(self, name, self.names.get(name, default), available)

    @contextmanager
    def running(self, name: str = "") -> Iterator[None]:
        """Turns an exception of the user's code into a KernelFileError."""
        try:
            yield
        except KernelFileError:
            raise
        except (Exception, SystemExit) as error:
            raise self._error(name, error) from error

    def _error(self, name: str, error: BaseException) -> KernelFileError:
        return KernelFileError(f"{self.place(name)}: `{name}` fails with {type(error).__name__}: {error}")


class Function:
    """A user's function, which asks for values by the names of its arguments. A plain value stands for one too."""

    def __init__(self, script: Script, name: str, given: Any, available: Collection[str]) -> None:
        self.script, self.name, self._given = script, name, given if callable(given) else lambda: given
        with script.running(name):
            asked = inspect.signature(self._given).parameters.values()
        if unknown := [
            p for p in asked if p.name not in available and p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]:
            script.fail(name, f"asks for {unknown[0].name!r}, but can be given only {', '.join(available)}")
        takes_all = any(p.kind == p.VAR_KEYWORD for p in asked)
        self.asked = list(available) if takes_all else [p.name for p in asked if p.name in available]

    def __call__(self, values: Mapping[str, object]) -> Any:
        with self.script.running(self.name):
            return self.unguarded(values)

    def unguarded(self, values: Mapping[str, object]) -> Any:
        """Calls the function without converting its exceptions, for many calls within one `Script.running`."""
        return self._given(**{name: values[name] for name in self.asked})


class FileScript(Script):
    def __init__(self, path: Path, text: str, texts: Mapping[str, str] | None = None) -> None:
        self.path, self._text, self.texts = path, text, dict(texts or {})
        self.label, self.stem, self.folder = str(path), path.stem, path.parent
        self.digest = hashlib.sha256(text.encode()).hexdigest()
        module = types.ModuleType(f"autotune_kernel_{path.stem}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        self.names = vars(module)
        with self.running():
            tree = ast.parse(text, str(path))
            exec(compile(tree, str(path), "exec"), self.names)
        self._definitions = {name: node for node in tree.body for name in _defined(node)}

    @property
    def recipe(self) -> Callable[[], Script]:
        return functools.partial(FileScript, self.path, self._text, self.texts)

    def place(self, name: str) -> str:
        return f"{self.path}, line {node.lineno}" if (node := self._definitions.get(name)) else self.label

    def first_line(self, name: str) -> int | None:
        node = getattr(self._definitions.get(name), "value", None)
        literal = isinstance(node, ast.Constant) and node.value == self.names[name]
        return node.lineno if node and literal and node.end_lineno - node.lineno == node.value.count("\n") else None

    @contextmanager
    def running(self, name: str = "") -> Iterator[None]:
        """Converts the user's exceptions as `Script.running` does, and lets modules beside the file be imported."""
        sys.path.insert(0, folder := str(self.folder))
        try:
            with super().running(name):
                yield
        finally:
            sys.path.remove(folder)

    def _error(self, name: str, error: BaseException) -> KernelFileError:
        """An error with no line in the file is reported at `name`."""
        line, cause = last_line(error, self.label), f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == self.label:
            line, cause = error.lineno, error.msg
        if name and not line:
            return super()._error(name, error)
        return KernelFileError(f"{self.path}{f', line {line}' if line else ''}: {cause}")


def last_line(error: BaseException, filename: str) -> int | None:
    """Gives the innermost line of that file in the error's traceback."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame.lineno for frame in frames if frame.filename == filename), None)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef):
        return [node.name]
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _plain(value: Any) -> Any:
    """Converts ranges, and NumPy's numbers and arrays, for msgspec."""
    if not (isinstance(value, range) or hasattr(value, "tolist")):
        raise TypeError
    return list(value) if isinstance(value, range) else value.tolist()
