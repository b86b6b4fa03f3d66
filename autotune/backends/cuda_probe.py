"""Asks the CUDA compiler about a raw program: its kernels' linker names and signatures, and its constants' sizes.

NVRTC gives the mangled name of any template instance that it is asked for. So each answer is made the integer arguments
of an empty kernel template, and is read back from that instance's name.
"""

import re
from collections.abc import Mapping

from autotune.backends.raw import Build, Kind, ParameterType, Program

_KINDS: tuple[Kind, ...] = ("other", "integer", "float")
_PROBE = """\
template <long long... numbers> struct autotune_numbers {};
template <class numbers> __global__ void autotune_answer() {}

// A type is coded as 8 * size + 4 * is_pointer + kind, in the terms of `ParameterType`.
template <class T> struct autotune_number { enum { code = 0 }; };
template <class T> struct autotune_number<const T> : autotune_number<T> {};
#define AUTOTUNE_NUMBER(T, kind) template <> struct autotune_number<T> { enum { code = 8 * sizeof(T) + kind }; };
#define AUTOTUNE_INTEGERS(T) AUTOTUNE_NUMBER(signed T, 1) AUTOTUNE_NUMBER(unsigned T, 1)
AUTOTUNE_INTEGERS(char) AUTOTUNE_INTEGERS(short) AUTOTUNE_INTEGERS(int) AUTOTUNE_INTEGERS(long)
AUTOTUNE_INTEGERS(long long) AUTOTUNE_NUMBER(char, 1) AUTOTUNE_NUMBER(bool, 1)
AUTOTUNE_NUMBER(float, 2) AUTOTUNE_NUMBER(double, 2)
template <class T> struct autotune_type { enum { code = 8 * sizeof(T) + autotune_number<T>::code % 4 }; };
template <class T> struct autotune_type<T*> { enum { code = autotune_number<T>::code + 4 }; };
template <class... T> __device__ autotune_numbers<autotune_type<T>::code...> autotune_signature(void (*)(T...));
#line 1
"""


def probed_text(program: Program) -> str:
    """Gives the program's text with the probe before it, where no macro of the user's can change the probe."""
    return _PROBE + program.text


def name_expressions(program: Program) -> list[str]:
    addresses = [*program.kernels, *(f"&{name}" for name in program.constants)]
    return [*addresses, *map(_signature, program.kernels), *map(_size, program.constants)]


def explained(program: Program, log: str) -> str:
    """An error in a name expression is put in the user's terms, since its place is in none of their files."""
    errors = re.findall(r"^(.*?)(?:catastrophic )?error: (.*)", log, re.MULTILINE)
    if not errors or not all("__nv_name_map" in place for place, _ in errors):
        return log
    names = ", ".join([*program.kernels, *program.constants])
    return (
        f"`launch` and `constants` name {names}, and the compiler says: {errors[0][1]}. Each must be one kernel, with "
        "its namespace and all its template arguments, or a `__constant__` variable outside any namespace"
    )


def build_of(program: Program, binary: bytes, lowered: Mapping[str, str]) -> Build:
    """Makes a program's `Build` from `lowered`, which has the mangled name of each of its name expressions."""

    def answer(expression: str) -> list[int]:
        return [int(number) for number in re.findall(r"Lx(\d+)E", lowered[expression])]

    symbols = {name: lowered[name] for name in program.kernels}
    symbols |= {name: lowered[f"&{name}"] for name in program.constants}
    signatures = {
        name: [ParameterType(_KINDS[code % 4], code // 8, bool(code & 4)) for code in answer(_signature(name))]
        for name in program.kernels
    }
    return Build(binary, symbols, signatures, {name: answer(_size(name))[0] for name in program.constants})


def _signature(kernel: str) -> str:
    return f"autotune_answer<decltype(autotune_signature(&{kernel}))>"


def _size(constant: str) -> str:
    return f"autotune_answer<autotune_numbers<sizeof({constant})>>"
