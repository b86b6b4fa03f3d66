"""Quantize a small language model to four bits, generate text, and save it and load it again.

It needs transformers, and downloads 270 MB. Another model's name or folder may be given as an argument.
"""

import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import autotune.torch

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)


def show(label, model):
    prompt = tokenizer("The product of two matrices is", return_tensors="pt").to(device)
    tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    print(f"{label}, {model.get_memory_footprint() / 1e6:.0f} MB: {tokenizer.decode(tokens[0])!r}")


show("original", model)
autotune.torch.quantize(model, "int4", group=32, zero_point=True)  # Small models lose much with larger groups.
show("int4", model)

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    fresh = AutoModelForCausalLM.from_config(model.config, dtype=dtype)
    autotune.torch.load_quantized(fresh, folder)  # It reads GPTQ, AWQ and compressed-tensors checkpoints too.
show("loaded again", fresh.to(device).eval())
