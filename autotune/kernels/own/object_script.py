"""A kernel that is declared in a dict or an object, as from a notebook."""

import functools
import hashlib
import io
import pickle
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from autotune.errors import KernelFileError
from autotune.kernels.own.declaration import NAMES
from autotune.kernels.own.script import Script

_NAMES = ("name", *NAMES)


class _PicklerWithoutPlaces(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out where a function was defined, since a notebook's cell gets another file name at each run."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, ([value.co_code, value.co_consts, value.co_names, value.co_varnames],)
        if isinstance(value, type) and value.__module__ == "__main__":  # cloudpickle would give it a random id.
            members = {name: member for name, member in vars(value).items() if name == "__init__" or name[:2] != "__"}
            return tuple, ([value.__qualname__, value.__bases__],), members
        return super().reducer_override(value)


class ObjectScript(Script):
    def __init__(self, pickled: bytes, digest: str, folder: Path, texts: Mapping[str, str]) -> None:
        """Unpickles a copy of the user's names, as workers do, so later changes in a notebook have no effect."""
        self._pickled, self.digest, self.folder, self.texts = pickled, digest, folder, dict(texts)
        self.names, self.label = pickle.loads(pickled), "the kernel"
        self.stem = self.value("name", str, 'the name of its table, as in "transpose"')
        self.label = f"the kernel {self.stem!r}"

    @classmethod
    def of(cls, given: object) -> "ObjectScript":
        if isinstance(given, Mapping):
            if unknown := [key for key in given if key not in _NAMES]:
                raise KernelFileError(f"a kernel has no key {unknown[0]!r}; it may have {', '.join(_NAMES)}")
            names = {name: given[name] for name in _NAMES if name in given}
        else:
            names = {name: getattr(given, name) for name in _NAMES if hasattr(given, name)}
        try:
            _PicklerWithoutPlaces(content := io.BytesIO()).dump(names)
            pickled = cloudpickle.dumps(names)
        except Exception as error:  # Any object may refuse in its own way.
            raise KernelFileError(
                f"a kernel is tried in another process, so all that its functions use must be picklable: {error}"
            ) from error
        return cls(pickled, hashlib.sha256(content.getbuffer()).hexdigest(), Path.cwd(), {})

    @property
    def recipe(self) -> Callable[[], Script]:
        return functools.partial(ObjectScript, self._pickled, self.digest, self.folder, self.texts)
