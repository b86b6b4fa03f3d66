"""The files and the variables that the manual's examples take for granted."""

import io
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
from support import ROOT
from test_lab_files import artifact

import autotune

TREE = "((a:0.1,b:0.2):0.3,(c:0.4,d:0.5):0.6);"
SAMPLES = 12
SOLVER = "#include <autotune.h>\nint main(void) { return !autotune_message(0); }\n"
C_VARIABLES = """
autotune_handle *handle; autotune_choice choice; autotune_status status; autotune_queue stream;
cl_context context; cl_device_id device; int order, trans_a, trans_b;
autotune_array a, b, c, x, w, y, bias, x_scale, w_scale, workspace; float alpha, beta;
int64_t m, n, k, lda, ldb, ldc, stride_a, stride_b, stride_c, batch;
"""


def random(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def write_files():
    """Writes them to the current folder."""
    biom, h5py = map(pytest.importorskip, ("biom", "h5py"))
    shutil.copytree(ROOT / "examples", "examples")
    Path("profiles").mkdir()
    table = biom.Table(abs(random(4, SAMPLES)), list("abcd"), [f"s{i}" for i in range(SAMPLES)])
    with h5py.File(hdf5 := io.BytesIO(), "w") as file:
        table.to_hdf5(file, "a test")
    files = {"table.biom": hdf5.getvalue(), "collection.biom": hdf5.getvalue(), "tree.nwk": TREE.encode()}
    files["table.qza"] = artifact("FeatureTable[Frequency]", "feature-table.biom", hdf5.getvalue())
    files["tree.qza"] = artifact("Phylogeny", "tree.nwk", TREE)
    files |= {
        name: f"#OTU ID\t{name[-5]}\na\t1\nc\t2\n".encode() for name in ("profiles/x.txt", "profiles/y.txt", "new.tsv")
    }
    files["transpose.cl"] = (ROOT / "examples/transpose.cl").read_bytes()
    files |= {"kernel.py": (ROOT / "examples/transpose.py").read_bytes(), "solver.c": SOLVER.encode()}
    for name, content in files.items():
        Path(name).write_bytes(content)


def _llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes))


def _quantized_models():
    modules = {name: pytest.importorskip(name) for name in ("torch", "accelerate", "transformers")}
    pytest.importorskip("autotune.torch").quantize(_llama(), "int4").save_pretrained("saved")
    classes = {name: getattr(modules["transformers"], name) for name in ("AutoConfig", "AutoModelForCausalLM")}
    hub = {"huggingface_hub": types.SimpleNamespace(snapshot_download=str), "name": "saved"}
    return modules | classes | hub | {"model": _llama(), "other_model": _llama(), "folder": "saved", "device": "cpu"}


def variables(page):
    """Gives the variables that a page's Python blocks start with. A first page's opening example needs none."""
    square = random(64, 64)
    common = {name: square.copy() for name in ("a", "b", "x", "w")}
    common |= {"bias": square[0], "taps": square[:1, :5], "autotune": autotune, "np": np}
    match page:
        case "gemm":
            layers = {"gate_and_up": random(128, 64), "down": square, "xx": square[0], "yy": square[0], "gamma": 1e-9}
            halves = dict.fromkeys(["a16", "b16"], square.astype("float16"))
            return common | layers | halves | dict.fromkeys("uv", square * 1j)
        case "own-kernel":
            text = Path("transpose.cl").read_text()
            return {"x": random(1024, 2048), "text": text, "pandas": pytest.importorskip("pandas")}
        case "pytorch":
            pytest.importorskip("torch")
        case "quantized":
            scales = {"rows": square[:, :1], "columns": square[:1]}
            return common | scales | dict.fromkeys(["a8", "b8"], square.astype("int8")) | _quantized_models()
    return {}
