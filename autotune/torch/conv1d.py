"""The swapped and quantized forms of transformers' `Conv1D`, a linear layer whose weight is (inputs, outputs)."""

from transformers.pytorch_utils import Conv1D

from autotune.torch.layers import Swapped
from autotune.torch.quantized_layers import QuantizedLayer


class TunedConv1D(Swapped, Conv1D):
    original, transposed = Conv1D, False


class QuantizedConv1D(QuantizedLayer, Conv1D):
    transposed = False
