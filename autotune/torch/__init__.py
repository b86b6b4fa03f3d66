"""Tuned products in PyTorch: a backend for `torch.compile`, swapped and quantized layers, and operators.

The backend and swapped layers leave a product to PyTorch unless ours is known to be faster. `matmul` and `linear`
always run our kernels. `precision` is that of `autotune.gemm`: it applies to float32 and complex64, and other
dtypes ignore it. Only `matmul` and `linear` take complex tensors.
"""

from autotune.torch.checkpoints import load_quantized
from autotune.torch.compiler import backend
from autotune.torch.layers import TunedLinear as TunedLinear, restore_linears, swap_linears
from autotune.torch.operators import linear, matmul
from autotune.torch.quantization import quantize
from autotune.torch.quantized_layers import QuantizedLinear as QuantizedLinear
from autotune.torch.reporting import report

__all__ = ["backend", "linear", "load_quantized", "matmul", "quantize", "report", "restore_linears", "swap_linears"]
