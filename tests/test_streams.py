"""Calls are ordered on the caller's stream or queue, and do not wait."""

import re

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from numpy.testing import assert_array_equal
from support import SMALL_TILES, integers, store

import autotune
from autotune.backends.opencl_devices import handles
from autotune.kernels.gemm.family import GEMM

SIZE = (16, 16, 8000)
A, B = integers((16, 8000)), integers((8000, 16), seed=1)


def two_kernels(tuned, device):
    """Loads a kernel whose plan has two launches and a workspace."""
    store(tuned, device, GEMM.problem(SIZE), SMALL_TILES | {"split_k": 16})
    kernel = autotune.load("gemm", SIZE, device=device, require="exact")
    assert re.search(r"reduce_partials: [1-9]\d* blocks", kernel.source)
    return kernel


@pytest.mark.parametrize("in_order", [True, False])
def test_the_results_event_covers_every_kernel(device, tuned, in_order):
    if device.backend != "opencl":
        pytest.skip("for OpenCL")
    kernel, context = two_kernels(tuned, device), cl.Context([handles()[device.id]])
    properties = 0 if in_order else cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue = cl.CommandQueue(context, properties=properties)
    a, b = cl.array.to_device(queue, A), cl.array.to_device(queue, B)
    kernel(a, b).get()
    a.events.append(gate := cl.UserEvent(context))
    try:
        result = kernel(a, b)
        assert result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    queue.flush()
    cl.wait_for_events(result.events)
    landed = np.empty((16, 16), "float32")
    cl.enqueue_copy(cl.CommandQueue(context), landed, result.data)
    assert_array_equal(landed, A @ B)


def test_arrays_are_not_moved_to_another_device(cpu):
    context = cl.Context([handles()[cpu.id]])
    a = cl.array.to_device(cl.CommandQueue(context), A)
    with pytest.raises(ValueError, match="the arrays are on"):
        autotune.gemm(a, a.T, device="gpu")
    with pytest.raises(TypeError, match="NumPy and PyOpenCL"):
        autotune.gemm(a, B)


def test_cupy_streams_and_graphs(cuda, tuned):
    import cupy

    kernel, a, b = two_kernels(tuned, cuda), cupy.asarray(A), cupy.asarray(B)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    cupy.cuda.runtime.deviceSynchronize()
    results = []
    for factor in range(40):
        with streams[factor % 2]:
            results.append(kernel(a * factor, b) + 1)
    with streams[0] as stream:
        out = kernel(a, b)
        stream.begin_capture()
        kernel(a, b, out)
        graph = stream.end_capture()
        bystanders = [cupy.zeros(2**power, "uint8") for power in range(8, 20)]
        a *= 2
        graph.launch(stream)
    cupy.cuda.runtime.deviceSynchronize()
    assert_array_equal(cupy.stack(results).get(), [factor * (A @ B) + 1 for factor in range(40)])
    assert_array_equal(out.get(), 2 * A @ B)
    assert not any(array.any() for array in bystanders)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_torch_streams_and_graphs(cuda, dtype):
    torch = pytest.importorskip("torch")
    a, b = (torch.from_numpy(integers(shape, dtype)).cuda() for shape in [(130, 99), (99, 200)])
    expected, out = a @ b, autotune.gemm(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        autotune.gemm(-a, b)  # PyTorch waits when it first allocates for a stream
        torch.cuda._sleep(10**9)
        late = autotune.gemm(-a, b)
        assert not torch.cuda.current_stream().query()
        assert torch.equal(late, -expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        autotune.gemm(a, b, out)
    a *= 2
    autotune.gemm(a.clone(), b.clone())
    graph.replay()
    assert torch.equal(out, 2 * expected)


def test_more_than_2_to_the_31_elements(cuda):
    import cupy

    if cuda.memory_bytes < 2**35:
        pytest.skip("too little memory")
    for dtype in ("float16", "float32"):
        a, b = integers((48_000, 8), dtype), integers((8, 48_000), dtype, seed=1)
        result = autotune.gemm(cupy.asarray(a), cupy.asarray(b))
        assert_array_equal(result[-3:].get(), a[-3:] @ b)
        assert_array_equal(result[:, -3:].get(), a @ b[:, -3:])
