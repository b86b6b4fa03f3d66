"""The installed libraries' plain products, on a harness's operands: cuBLAS, rocBLAS, NumPy's BLAS and CLBlast."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import byref, c_double, c_float, c_longlong, c_size_t, c_void_p
from typing import Any, cast

import numpy as np

from autotune.backends.interface import View
from autotune.backends.libraries import checked, nvidia_library, system_library
from autotune.kernels.gemm.complex_reference import ComplexHarness
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.reference import GemmHarness
from autotune.kernels.harness import Launcher, Peer

_CUDA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14, "complex64": 4, "complex128": 5}
_CUBLAS_32F, _CUBLAS_64F, _CUBLAS_TF32 = 68, 70, 77
_CUBLAS_OP_N, _CUBLAS_DEFAULT_ALGO = 0, -1
_CUBLAS_WORKSPACE = 2**25  # what NVIDIA recommends for Hopper
_ROCBLAS_TYPES = {"float16": 150, "float32": 151, "float64": 152, "bfloat16": 168, "complex64": 154, "complex128": 155}
_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112  # CBLAS's numbers, which rocBLAS and CLBlast keep
_BLAS_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
AnyHarness = GemmHarness | ComplexHarness


def installed_libraries(harness: AnyHarness) -> Iterator[Peer]:
    """Yields each installed library that can run the harness's product, with the device vendor's first."""
    device, wide_dtype = harness.context.device, harness.problem.dtype in _BLAS_LETTERS
    if any(harness.operands[name].address % harness.problem.itemsize for name in "abc"):
        return  # A complex128 may start on any double, but not for them.
    if device.ptx and (library := nvidia_library("cublas")):
        yield Peer("cuBLAS", _cublas(library, harness))
    if device.dialect == "hip" and (library := system_library("rocblas")):
        yield Peer("rocBLAS", _rocblas(library, harness))
    if wide_dtype and all(isinstance(view.owner, np.ndarray) for view in harness.operands.values()):
        yield Peer("NumPy", _numpy(harness))
    if device.backend == "opencl" and wide_dtype and (library := system_library("clblast")):
        yield Peer("CLBlast", _clblast(library, harness))


def _scalar_maker(problem: GemmProblem) -> Callable[[complex], Any]:
    """Gives the function from alpha or beta to its C value."""
    real: Any = c_double if problem.accumulator == "float64" else c_float
    if not problem.is_complex:
        return cast(Callable[[complex], Any], real)
    pair = type("Complex", (ctypes.Structure,), {"_fields_": [("real", real), ("imag", real)]})
    return lambda number: pair(number.real, number.imag)


def _matrix(harness: AnyHarness, name: str, types: dict[str, int], *, strided: bool = True) -> list[Any]:
    """Returns an operand's arguments for cuBLAS or rocBLAS."""
    stride = [c_longlong(harness.sizes[f"stride_{name}"])] if strided else []
    return [c_void_p(harness.operands[name].address), types[harness.problem.dtype], harness.sizes[f"ld{name}"], *stride]


def _column_major(
    function: Any, handle: c_void_p, harness: AnyHarness, plain: int, inputs: list[Any], tail: list[Any]
) -> Launcher:
    """cuBLAS and rocBLAS are column-major, so they compute Cᵀ = Bᵀ·Aᵀ. A transposed operand's code is `plain` + 1."""
    problem, within = harness.problem, cast(Any, harness.context).within
    scalar = _scalar_maker(problem)
    operations = [plain if problem.operand(name).row_major else plain + 1 for name in "ba"]
    head = [handle, *operations, problem.n, problem.m, problem.k]

    def launch(alpha: complex, beta: complex, b: View = harness.operands["b"]) -> None:
        factors = c_void_p(b.address), *inputs[1:]
        within(checked, function, *head, byref(scalar(alpha)), *factors, byref(scalar(beta)), *tail)

    return launch


@functools.cache
def _cublas_handle(library: ctypes.CDLL, context: Any, stream: int) -> tuple[c_void_p, object]:
    handle = c_void_p()
    workspace, owner = context.allocate(stream, _CUBLAS_WORKSPACE)
    context.within(checked, library.cublasCreate_v2, byref(handle))
    context.within(checked, library.cublasSetStream_v2, handle, c_void_p(stream))
    context.within(checked, library.cublasSetWorkspace_v2, handle, c_void_p(workspace), c_size_t(_CUBLAS_WORKSPACE))
    return handle, owner


def _cublas(library: ctypes.CDLL, harness: AnyHarness) -> Launcher:
    """Gives the launcher for cuBLAS, which uses TF32 only if the problem's precision is `tf32`."""
    problem, batched = harness.problem, harness.problem.batch > 1
    handle, _ = _cublas_handle(library, harness.context, harness.stream)
    a, b, c = (_matrix(harness, name, _CUDA_TYPES, strided=batched) for name in "abc")
    function, batch = (library.cublasGemmStridedBatchedEx, [problem.batch]) if batched else (library.cublasGemmEx, [])
    compute = _CUBLAS_64F if problem.accumulator == "float64" else _CUBLAS_32F
    tail = [*c, *batch, _CUBLAS_TF32 if problem.precision == "tf32" else compute, _CUBLAS_DEFAULT_ALGO]
    return _column_major(function, handle, harness, _CUBLAS_OP_N, b + a, tail)


@functools.cache
def _rocblas_handle(library: ctypes.CDLL, context: Any, stream: int) -> c_void_p:
    handle = c_void_p()
    context.within(checked, library.rocblas_create_handle, byref(handle))
    context.within(checked, library.rocblas_set_stream, handle, c_void_p(stream))
    return handle


def _rocblas(library: ctypes.CDLL, harness: AnyHarness) -> Launcher:
    """Gives the launcher for rocBLAS, which takes C twice: to read, and to write."""
    handle = _rocblas_handle(library, harness.context, harness.stream)
    a, b, c = (_matrix(harness, name, _ROCBLAS_TYPES) for name in "abc")
    compute = _ROCBLAS_TYPES[harness.problem.dtype if harness.problem.dtype in _BLAS_LETTERS else "float32"]
    tail = [*c, *c, harness.problem.batch, compute, 0, 0, 0]
    return _column_major(library.rocblas_gemm_strided_batched_ex, handle, harness, _PLAIN, b + a, tail)


def _clblast(library: ctypes.CDLL, harness: AnyHarness) -> Launcher:
    """Gives the launcher for CLBlast. Its scratch buffer is allocated beforehand, as our workspace is."""
    problem, queue = harness.problem, byref(c_void_p(harness.stream.handle.int_ptr))
    letter, scalar = _BLAS_LETTERS[problem.dtype], _scalar_maker(problem)
    head = [_ROW_MAJOR, *(_PLAIN if problem.operand(name).row_major else _TRANSPOSED for name in "ab")]
    sides = [c_size_t(side) for side in problem.shape[:3]]

    def matrix(name: str, view: View) -> list[Any]:
        pointer, stride = view.address, [harness.sizes[f"stride_{name}"]] if problem.batch > 1 else []
        numbers = [pointer.offset // problem.itemsize, harness.sizes[f"ld{name}"], *stride]
        return [c_void_p(pointer.buffer.int_ptr), *map(c_size_t, numbers)]

    a, b, c = (matrix(name, harness.operands[name]) for name in "abc")
    owner = None
    if problem.batch > 1:
        function, tail = library[f"CLBlast{letter}gemmStridedBatched"], [c_size_t(problem.batch), queue, None]
    else:
        size, query = c_size_t(), library[f"CLBlast{letter}GemmTempBufferSize"]
        checked(query, *head, *sides, *a[1:], *b[1:], *c[1:], queue, byref(size))
        scratch, owner = harness.context.allocate(harness.stream, max(size.value, 1))
        function, tail = library[f"CLBlast{letter}gemmWithTempBuffer"], [queue, None, c_void_p(scratch.buffer.int_ptr)]

    def launch(alpha: complex, beta: complex, b: View = harness.operands["b"], _keep_alive: object = owner) -> None:
        checked(function, *head, *sides, scalar(alpha), *a, *matrix("b", b), scalar(beta), *c, *tail)

    return launch


def _numpy(harness: AnyHarness) -> Launcher:
    matrices = {name: harness.matrices(name) for name in "abc"}

    def host(name: str, memory: View) -> np.ndarray:
        view, data = matrices[name], cast(np.ndarray, memory.owner).data
        strides = [stride * harness.problem.itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, data, memory.address.offset, strides)

    a, own_b, c = (host(name, harness.operands[name]) for name in "abc")

    def launch(alpha: complex, beta: complex, b: View | None = None) -> None:
        factor = host("b", b) if b else own_b
        if (alpha, beta) == (1, 0):
            np.matmul(a, factor, out=c)
        else:
            harness.context.synchronize(harness.stream)
            c[...] = alpha * (a @ factor) + beta * c

    return launch
