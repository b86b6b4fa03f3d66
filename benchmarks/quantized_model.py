"""Measures a quantized language model's perplexity, and the memory that quantizing it takes.

The perplexity is set against PyTorch's on the same dequantized weights, and it exits with 1 if they differ by more
than 0.5%. Without a GPU it needs Linux and glibc, to measure the host's memory.
"""

import argparse
import copy
import ctypes
import math
import re
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import autotune.torch

DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
SCHEMES = {
    "int4, groups of 128": {"dtype": "int4"},
    "int4, groups of 32, zero points": {"dtype": "int4", "group": 32, "zero_point": True},
    "int8, a scale for each output": {"dtype": "int8", "group": None},
    "float8, groups of 128": {"dtype": "float8"},
    "float8 weights and activations": {"dtype": "float8", "activations": "float8"},
}
WINDOW, SIDE, TOLERANCE = 256, 4096, 0.005
M_MMAP_THRESHOLD = -3


def perplexity(model, windows) -> float:
    return math.exp(sum(model(ids[None], labels=ids[None]).loss.item() for ids in windows) / len(windows))


def rounded_to_float8(_, inputs):
    x = inputs[0].float()
    scales = x.abs().amax(-1, keepdim=True).clamp_min(torch.finfo().tiny) / torch.finfo(torch.float8_e4m3fn).max
    return ((x / scales).to(torch.float8_e4m3fn).float() * scales).to(DTYPE)


def dequantized(original, quantized):
    """A model of PyTorch's own layers that computes what the quantized one should."""
    model = copy.deepcopy(original)
    for plain, layer in zip(model.modules(), quantized.modules(), strict=True):
        if type(plain) is not type(layer):
            plain.weight.copy_(layer.weight)
            if layer.scheme.activations:
                plain.register_forward_pre_hook(rounded_to_float8)
    return model


def host_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def bytes_to_quantize(model, scheme) -> int:
    """Quantizes the model, and gives the most memory that was in use beyond that at the start."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        autotune.torch.quantize(model, **scheme)
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # Free memory that is still resident would hide allocations.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = host_bytes("VmRSS")
    autotune.torch.quantize(model, **scheme)
    return host_bytes("VmHWM") - before


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens each")
    options = parser.parse_args()
    if DEVICE == "cpu":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**16)  # A tensor that is freed then leaves the process.
    ids = AutoTokenizer.from_pretrained(options.model)(options.text.read_text(), return_tensors="pt").input_ids[0]
    windows = ids.to(DEVICE).split(WINDOW)[: options.windows]
    original = AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPE).to(DEVICE)
    print(f"{options.model} in {DTYPE} on {DEVICE}: {original.get_memory_footprint() / 1e6:.0f} MB")
    largest = max(x.nbytes for x in original.parameters() if x is not original.get_input_embeddings().weight)
    print(f"Its largest layer has {largest / 1e6:.1f} MB, and the one layer {SIDE**2 * DTYPE.itemsize / 1e6:.1f} MB.")
    print(f"perplexity over {sum(map(len, windows))} tokens of {options.text}: {perplexity(original, windows):.4f}\n")
    print("| scheme | perplexity | PyTorch's | difference | model, MB | peak, MB | peak for one layer, MB |")
    print("| --- " * 7 + "|")
    worst = 0.0
    for label, scheme in SCHEMES.items():
        # A model shrinks as it goes, which hides the later layers' peaks, so one large layer is measured too.
        for side in (256, SIDE):  # The first builds the kernels.
            alone = bytes_to_quantize(torch.nn.Linear(side, side, device=DEVICE, dtype=DTYPE), scheme)
        peak = bytes_to_quantize(model := copy.deepcopy(original), scheme)
        ours, theirs = perplexity(model, windows), perplexity(dequantized(original, model), windows)
        worst = max(worst, difference := abs(ours / theirs - 1))
        memory = f"{model.get_memory_footprint() / 1e6:.0f} | {peak / 1e6:.1f} | {alone / 1e6:.1f}"
        print(f"| {label} | {ours:.4f} | {theirs:.4f} | {difference:.4%} | {memory} |", flush=True)
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
