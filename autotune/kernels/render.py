"""Renders Jinja templates to kernel source, and compares sources without regard to comments."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import jinja2

from autotune import cache
from autotune.paths import cache_folder, resource


class _ParseCache(jinja2.BytecodeCache):
    """Keeps parsed templates on disk, since parsing would otherwise be most of a process's first call."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        bucket.bytecode_from_string(cache.read(self._path(bucket)) or b"")

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        cache.write(self._path(bucket), bucket.bytecode_to_string())

    @staticmethod
    def _path(bucket: jinja2.bccache.Bucket) -> Path:
        return cache_folder("templates") / bucket.key


@functools.cache
def environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource("templates")),
        bytecode_cache=_ParseCache(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


@functools.cache
def templates_digest() -> str:
    """Gives a hash that changes with the kernels' templates, but not with their comments or white space."""
    root = resource("templates")
    kernels = sorted(f for f in root.rglob("*.j2") if f.relative_to(root).parts[0] not in ("export", "report"))
    text = "\n".join(file.read_text("utf-8") for file in kernels)
    code = re.sub(r"(?s:\{#.*?#\})|(^ *|  )// .*", "", text, flags=re.MULTILINE)
    return hashlib.sha256("".join(code.split()).encode()).hexdigest()


def render(template: str | jinja2.Template, **values: Any) -> str:
    return _indent(environment().get_template(template).render(**values))


def comment(text: object) -> str:
    """Makes `text` safe to stand in a `//` comment."""
    return re.sub(r"[^\w ,.:=()\[\]@+/-]", "_", str(text), flags=re.ASCII)


def code_tokens(source: str) -> list[str]:
    """Splits C source into tokens, without comments, `#line` directives, or any white space that has no meaning."""
    tokens, line = [], list[str]()
    for token in (found[0] for found in re.finditer(_TOKEN, source.replace("\\\n", "") + "\n")):
        if token == "\n":
            if line[:2] != ["#", "line"]:
                tokens += [*line, token] if line[:1] == ["#"] else line
            line = []
        elif not token.startswith(("//", "/*")):
            line.append(token)
    return tokens


_TOKEN = r"""(["'])(\\.|[^\\\n])*?\1|//.*|/\*[\s\S]*?\*/|define \w+\(|->|([-+&|<>#])\3=?|[-+*/%&|^<>=!]=|\w+|\n|\S"""
_NOT_CODE = re.compile(r'"[^"]*"|//.*')


def _indent(source: str) -> str:
    """Re-indents by brackets, so that a template's indentation can follow its Jinja blocks instead."""
    lines, depth = [""], 0
    for line in map(str.strip, source.splitlines()):
        code = _NOT_CODE.sub("", line)
        if line or lines[-1]:
            lines.append("  " * (depth - code.startswith(("}", ")"))) + line if line else "")
        depth += code.count("{") - code.count("}") + 2 * (code.count("(") - code.count(")"))
    return "\n".join(lines).strip() + "\n"
