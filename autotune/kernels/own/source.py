"""A user's whole source, made into one text with its headers. So builds, tables and exports need no other file."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autotune.backends.device import SUFFIXES
from autotune.kernels.own.script import Script
from autotune.kernels.render import comment, render

_MAX_CHARACTERS, _MAX_DEPTH = 2**25, 100
# Comments and strings are matched only so that nothing in them is taken for a directive.
_TOKEN = re.compile(
    r'/\*.*?(?:\*/|\Z)|//[^\n]*|"(?:\\.|[^"\\\n])*"'
    r"|^[ \t]*#[ \t]*(?P<directive>\w+)[ \t]*(?P<rest>(?:\\\n|[^\n/]|/(?![/*]))*)",
    re.DOTALL | re.MULTILINE,
)
# NVRTC has none of the host's headers. What device code uses of these is built in, or is in `own/host_headers.j2`.
_C_LIBRARY = "stdint|stddef|stdio|stdlib|string|math|float|limits|assert"
_HOST_HEADERS = re.compile(rf"({_C_LIBRARY}|cuda|cuda_runtime|device_launch_parameters)\.h|c({_C_LIBRARY})")


class WholeSource:
    """The script's `source` and `options`, for each dialect that it can be compiled in."""

    def __init__(self, script: Script) -> None:
        given, wanted = script.names["source"], 'a list of the compiler\'s options, as in ["--use_fast_math"]'
        sources = _by_dialect(script, "source", given) if isinstance(given, Mapping) else {}
        sources = sources or dict.fromkeys(_dialects(given), given)
        options = script.names.get("options", [])
        options = _by_dialect(script, "options", options) if isinstance(options, Mapping) else {None: options}
        self.options: dict[str, tuple[str, ...]] = {}
        self.texts: dict[str, str] = {}
        for dialect, source in sources.items():
            listed = script.checked("options", options.get(dialect, options.get(None, [])), list[str], f"be {wanted}")
            folders, self.options[dialect] = _include_folders(script, listed)
            if (key := f"source for {dialect}") not in script.texts:
                script.texts[key] = _Expansion(script, dialect, folders).of(source)
            self.texts[dialect] = script.texts[key]

    def with_macros(self, dialect: str, macros: Mapping[str, object]) -> str:
        lines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return lines + _without_definitions(self.texts[dialect], frozenset(macros))


def _by_dialect(script: Script, name: str, given: Mapping[Any, Any]) -> dict[Any, Any]:
    """Validates a dict whose keys are dialects. HIP gets CUDA's value, unless it has its own."""
    found = {str(dialect).lower(): value for dialect, value in given.items()}
    if not found or found.keys() - SUFFIXES.keys():
        script.fail(name, f"should have some of the keys {', '.join(SUFFIXES)}; got {list(given)}")
    return found | ({"hip": found["cuda"]} if "cuda" in found and "hip" not in found else {})


def _as_path(source: object) -> Path | None:
    is_name = isinstance(source, str) and re.fullmatch(r"[^\n{};]+\.(cl|cu|hip)", source, re.IGNORECASE)
    return Path(source) if isinstance(source, Path) or (isinstance(source, str) and is_name) else None


def _dialects(source: object) -> Sequence[str]:
    """A file's suffix tells its language, and so does the way in which text declares a kernel."""
    path, text = _as_path(source), str(source)
    suffix = path.suffix.lower() if path else ""
    is_opencl, is_cuda = bool(re.search(r"\b(__)?kernel\s+(void|__attribute__)", text)), "__global__" in text
    if suffix == ".cl" or (is_opencl and not is_cuda):
        return ["opencl"]
    if suffix == ".hip":
        return ["hip"]
    return ["cuda", "hip"] if suffix == ".cu" or (is_cuda and not is_opencl) else list(SUFFIXES)


def _include_folders(script: Script, options: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    """Separates the folders of `-I` from the other options, since their headers become part of the text."""
    folders, others, words = [], [], iter(options)
    for option in words:
        if found := re.fullmatch(r"(?:-I|--include-path=?)\s*(.*)", option):
            folders.append(script.folder / (found[1] or next(words, "")))
        else:
            others.append(option)
    return folders, tuple(others)


def _directives(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if token["directive"])


def _nesting(directive: re.Match[str]) -> int:
    return directive["directive"].startswith("if") - (directive["directive"] == "endif")


def _has_guard(text: str) -> bool:
    """Whether all of a header is within `#ifndef NAME`, `#define NAME` and one `#endif`."""
    directives, depth = list(_directives(text)), 0
    for directive in directives[:-1]:
        depth += _nesting(directive)
        if not depth or (depth == 1 and directive["directive"].startswith("el")):
            return False
    if [directive["directive"] for directive in directives[:2]] != ["ifndef", "define"]:
        return False
    outside = _TOKEN.sub("", text[: directives[0].start()] + text[directives[-1].end() :])
    return directives[0]["rest"].split() == directives[1]["rest"].split()[:1] and not outside.strip()


class _Expansion:
    """Puts each header that it finds in place of its `#include`. The compiler gets the other lines as they are."""

    def __init__(self, script: Script, dialect: str, folders: Sequence[Path]) -> None:
        self._script, self._dialect, self._folders = script, dialect, folders
        self._characters = 0
        self._host_headers: set[str] = set()
        self._included: set[Path] = set()  # guarded headers that are sure to be included by this point
        self._guards: dict[Path, str] = {}  # that stand for `#pragma once`

    def of(self, source: object) -> str:
        script = self._script
        if path := _as_path(source):
            text = self._file(script.folder / path, 0, certain=True)
        elif isinstance(source, str):
            line = script.first_line("source")
            text = self._text(source, Path(script.label).name if line else "source", script.folder, 0, True, line or 1)
        else:
            script.fail("source", f"should be the Path of a file, its text, or a dict of those; got {source!r:.200}")
        standins = render("own/host_headers.j2", headers=self._host_headers) if self._host_headers else ""
        return re.sub("[^\0-\x7f]", lambda found: f"\\U{ord(found[0]):08x}", standins + text)  # ASCII suits any locale.

    def _file(self, path: Path, depth: int, *, certain: bool) -> str:
        """Gives a file's text with its headers expanded. `certain` says that no `#if` encloses this inclusion."""
        if (identity := path.resolve()) in self._included:
            return ""
        text = self._read(path, depth)
        if any(d["directive"] == "pragma" and d["rest"].strip() == "once" for d in _directives(text)):
            guard = self._guards.setdefault(identity, f"AUTOTUNE_HEADER_{len(self._guards)}")
            text = f"#ifndef {guard}\n#define {guard}\n#line 1\n{text}\n#endif"
        guarded = _has_guard(text)
        if guarded:
            self._included.add(identity)
        first_line = -2 if identity in self._guards else 1
        expanded = self._text(text, path.name, path.parent, depth, certain, first_line, guarded)
        if not certain:
            self._included.discard(identity)
        return expanded

    def _read(self, path: Path, depth: int) -> str:
        """Reads a source file. Any 8-bit encoding will do, as long as only comments have characters beyond ASCII."""
        if not path.is_file():
            self._script.fail("source", f"names {path}, which is not a file")
        self._characters += path.stat().st_size
        if self._characters > _MAX_CHARACTERS or depth > _MAX_DEPTH:
            limits = f"{_MAX_CHARACTERS >> 20} MB, or {_MAX_DEPTH} levels of #include"
            self._script.fail("source", f"passes the limit of {limits}, at {path}")
        with self._script.running("source"):
            text = path.read_text("utf-8-sig", errors="replace")
        if "\0" in text:
            self._script.fail("source", f"needs {path} as text in UTF-8; save it as that")
        return text

    def _text(
        self, text: str, name: str, folder: Path, depth: int, certain: bool, line: int, guarded: bool = False
    ) -> str:
        pieces, end, nesting = [f'#line {max(1, line)} "{comment(name)}"\n'], 0, -guarded
        for directive in _directives(text):
            nesting += _nesting(directive)
            if (new := self._replacement(directive, folder, depth, certain and nesting <= 0)) is not None:
                line += text.count("\n", end, directive.end())
                pieces += [text[end : directive.start()], f'{new}\n#line {line} "{comment(name)}"\n']
                end = directive.end()
        return "".join([*pieces, text[end:], "\n"])

    def _replacement(self, directive: re.Match[str], folder: Path, depth: int, certain: bool) -> str | None:
        if directive["directive"] == "pragma" and directive["rest"].strip() == "once":
            return ""
        named = re.fullmatch(r'"([^"]+)"\s*|<([^>]+)>\s*', directive["rest"])
        if directive["directive"] != "include" or not named:
            return None
        header, folders = named[1] or named[2], [folder, *self._folders] if named[1] else self._folders
        if path := next((place / header for place in folders if (place / header).is_file()), None):
            return self._file(path, depth + 1, certain=certain)
        if self._dialect == "cuda" and _HOST_HEADERS.fullmatch(header):
            self._host_headers.add(header.removesuffix(".h").removeprefix("c"))
            return ""
        return None


@functools.lru_cache(maxsize=16)
def _without_definitions(text: str, names: frozenset[str]) -> str:
    """Drops the source's own `#define` of each name, which would override ours, up to any `#undef` of that name."""
    ours = set(names)

    def kept(token: re.Match[str]) -> str:
        name = re.match(r"\w+(?=\s|$)", token["rest"]) if token["directive"] in ("define", "undef") else None
        if name and token["directive"] == "undef":
            ours.discard(name[0])
        return "\n" * token[0].count("\n") if name and name[0] in ours else token[0]

    return _TOKEN.sub(kept, text)
