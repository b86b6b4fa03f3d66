"""The files and the variables that the manual's examples take for granted."""

import functools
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
    files |= {name: (ROOT / "examples" / name).read_bytes() for name in ("transpose.cl", "blas/solve.f90")}
    files |= {"kernel.py": (ROOT / "examples/transpose.py").read_bytes(), "solver.c": SOLVER.encode()}
    for name, content in files.items():
        Path(name.removeprefix("blas/")).write_bytes(content)


def _llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes))


def variables(page):
    """Yields the variables that each of a page's Python blocks needs, beside those that earlier blocks left."""
    square = random(64, 64)
    common = dict.fromkeys(["a", "b", "x", "w"], square) | {"bias": square[0], "taps": square[:1, :5]}
    common |= {"autotune": autotune, "np": np}
    match page:
        case "epilogues":
            yield (
                common
                | {"x": square.copy(), "gate_and_up": random(128, 64), "down": square, "gamma": 1e-9}
                | dict.fromkeys(["xx", "yy"], square[0])
            )
            yield dict.fromkeys(["a16", "b16"], square.astype("float16"))
            bfloat16 = functools.partial(random, dtype=pytest.importorskip("ml_dtypes").bfloat16)
            yield {"x": bfloat16(4096, 768), "w": bfloat16(3072, 768), "bias": bfloat16(3072)}
        case "fft":
            scipy = pytest.importorskip("scipy")
            yield common | {"scipy": scipy, "x": random(64, 44100), "out": np.empty((64, 22051), "complex64")}
        case "gemm":
            yield common | dict.fromkeys("ab", square * 1j)
        case "loading":
            halves = {name: square.astype("float16") for name in ("a", "b", "out")}
            yield halves | dict.fromkeys("mnk", 64)
        case "own-kernel":
            yield {}
            yield {"x": random(1024, 2048)}
            yield {"text": Path("transpose.cl").read_text(), "pandas": pytest.importorskip("pandas")}
        case "pytorch":
            torch = pytest.importorskip("torch")
            yield {"torch": torch, "model": torch.nn.Linear(64, 64), "x": torch.ones(4, 64)}
        case "quantized-models":
            modules = {name: pytest.importorskip(name) for name in ("torch", "accelerate", "transformers")}
            pytest.importorskip("autotune.torch").quantize(_llama(), "int4").save_pretrained("saved")
            yield {"model": _llama(), "other_model": _llama(), "folder": "saved"}
            classes = {name: getattr(modules["transformers"], name) for name in ("AutoConfig", "AutoModelForCausalLM")}
            hub = types.SimpleNamespace(snapshot_download=str)
            yield modules | classes | {"huggingface_hub": hub, "name": "saved", "device": "cpu"}
        case "quantized":
            yield (
                common
                | dict.fromkeys(["a8", "b8"], square.astype("int8"))
                | {"rows": square[:, :1], "columns": square[:1]}
            )
        case "signals":
            yield {"x": random(64, 480000), "taps": random(1, 255), "hann": np.hanning(400)}
        case "similarity":
            yield common | {"table": "table.biom", "new": "new.tsv", "collection": "collection.biom"}
            yield {}
        case _:
            yield common
