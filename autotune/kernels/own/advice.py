"""What a user can do about the usual failures of a kernel of their own."""

import re

from autotune.errors import CompileError, EdgeCaseError, Error
from autotune.kernels.own.declaration import Declaration, SourceDeclaration
from autotune.kernels.own.raw_plan import RawPlan
from autotune.kernels.plan import Plan

# How compilers word some mistakes.
_VARIABLE_LENGTH = "variable.length array"
_NOT_CONSTANT = f"{_VARIABLE_LENGTH}|constant (value|expression)|compile-time constant"
_UNDEFINED = r"identifier ['\"](\w+)"
_HOST_CODE = r'<<<|cudaMalloc|open source file "(\w*stream|vector|string)"'

_ARRAY_LENGTHS = r"\w\s+(?<!return )\w+((?:\[[^][]*\])+)"  # in a declaration, such as `float tile[m][n]`


def on_failure(declared: Declaration, error: Error) -> str:
    if isinstance(error, EdgeCaseError):
        return "A winner must be right at other sizes too. If the kernel is only for some, say so in `constraints`."
    if isinstance(error, CompileError):
        return _on_compiler_log(declared, str(error))
    if not declared.has_reference:
        return (
            "With no `reference`, the default config runs first, so its failure is every config's. "
            "Put a working value first in each list, or give a `reference`."
        )
    return ""


def _on_compiler_log(declared: Declaration, log: str) -> str:
    is_source = isinstance(declared, SourceDeclaration)
    suspects = log if re.search(_NOT_CONSTANT, log) else " ".join(re.findall(_UNDEFINED, log) * is_source)
    sizes = _sizes_in(declared, suspects)
    if not sizes and re.search(_VARIABLE_LENGTH, log):  # PoCL's log does not quote the declaration.
        sizes = _sizes_in(declared, " ".join(re.findall(_ARRAY_LENGTHS, "".join(declared.texts))))
    if sizes:
        where = "" if is_source else "give the whole kernel as `source`, and "
        return f"The size `{sizes[0]}` is no constant in the code. To make it one, {where}list it in `defines`."
    if not is_source:
        return ""
    declares = rf"\b(?:int|unsigned|uint|size_t|bool|float|double|class|typename)\s+({'|'.join(declared.parameters)})\b"
    if declared.parameters and (found := re.search(declares, "".join(declared.texts))):
        return f"Parameters are macros, so the source cannot declare `{found[1]}` too. Give one of them another name."
    if re.search(_HOST_CODE, log):
        return "Only device code is compiled. Put any host code within `#ifndef __CUDACC_RTC__`."
    return ""


def _sizes_in(declared: Declaration, text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    return [name for name in declared.size if name.lower() in words]


def unused_parameters(declared: Declaration, default: Plan) -> list[str]:
    """Gives a warning for each parameter that nothing uses, such as a misspelt one."""
    if not (isinstance(declared, SourceDeclaration) and isinstance(default, RawPlan)):
        return []
    code = " ".join([*declared.texts, *default.raw.program.kernels, *default.raw.program.options])
    used = {*re.findall(r"\w+", code), *declared.launch.asked, *declared.scratch.asked, *declared.defines.asked}
    unused = [name for name, values in declared.parameters.items() if len(values) > 1 and name not in used]
    return [f"{declared.script.label}: neither the source nor `launch` uses the parameter {name}" for name in unused]
