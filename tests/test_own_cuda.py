"""A user's whole CUDA kernels: on a card if there is one, and else through NVRTC and a stand-in for CuPy."""

import shutil

import numpy as np
import pytest
from own_kernels import CUDA_FILTER, cuda_filter
from support import ROOT, cli_json, on_a_standin

import autotune
from autotune import Launch
from autotune.backends import nvrtc
from autotune.backends.raw import Build
from autotune.backends.targets import target
from autotune.kernels.families import family_named
from autotune.search.space import Space, count

H100 = target("h100")
needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")


def built(kernel, config=None):
    pytest.importorskip("cuda.bindings")
    family = family_named(kernel)
    raw = family.variant(H100, family.problem(family.default_size), {"variant": "own", **(config or {})}).plan().raw
    return Build.checked(nvrtc.compile_source(H100, raw.program), raw)


def every_feature():
    """Each kernel is verified as it is loaded. The call then has other taps than that check had."""
    import numpy as np
    from own_kernels import cuda_filter
    from support import ROOT

    import autotune

    x = np.arange(120, dtype=np.float32).reshape(5, 3, 8)
    out, count = autotune.load(cuda_filter(), device="gpu")(x, np.float32([0, 1]), 2)
    print(np.array_equal(out, 2 * np.roll(x, -1, 2)), count)
    config = {"THREADS": 32, "BLOCKS": 64}
    print(autotune.load(ROOT / "examples/reduction.py", 120, device="gpu", config=config)(x.ravel()))


@pytest.mark.exhaustive
@needs_gxx
@pytest.mark.parametrize("card", ["hygon", "iluvatar"])
def test_every_feature_on_a_standin(card):
    assert on_a_standin(card, every_feature) == ["True [120]", "[7140.]"]


def test_every_feature_on_a_card(cuda, capsys):
    every_feature()
    assert capsys.readouterr().out.splitlines() == ["True [120]", "[7140.]"]
    assert autotune.tune(cuda_filter(), device=cuda, trials=2)


def test_nvrtc_tells_names_signatures_and_constants():
    build = built(cuda_filter(options=["-std=c++11", "--use_fast_math"]))
    (symbol,), (signature,) = (name for name in build.symbols.values() if "filter" in name), build.signatures.values()
    assert symbol.startswith("_ZN5image6filterIfLi8E") and symbol.encode() in build.binary
    assert list(map(str, signature)) == [
        "a pointer to float32",
        "a pointer to int32",
        "a pointer to float32",
        "a float of 4 bytes",
        "an integer of 2 bytes",
    ]
    assert (build.symbols["taps"], build.constant_bytes) == ("taps", {"taps": 32})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"source": CUDA_FILTER.replace("short depth", "int depth")}, r"argument 5 .* Write np.int32"),
        (
            {"source": CUDA_FILTER.replace("taps[8]", "taps[1]")},
            "taps has 8 bytes, and its `__constant__` variable only 4",
        ),
        ({"dtype": "float64"}, "argument 1 .* is a pointer to float32"),
        (
            {"launch": Launch("image::filtre<float, 8>", 1, 1)},
            "name image::filtre<float, 8>, taps, and the compiler says: .*filtre",
        ),
        ({"launch": Launch("image::filter", 1, 1)}, "all its template arguments"),
        ({"outputs": {"out": 8, "count": (1, "int64")}}, 'Declare count with the dtype "int32"'),
    ],
)
def test_what_does_not_fit_is_refused(changes, words):
    with pytest.raises(autotune.Error, match=words):
        built(cuda_filter(**changes))


def test_the_hosts_and_the_toolkits_headers():
    pathfinder = pytest.importorskip("cuda.pathfinder")
    if not pathfinder.find_nvidia_header_directory("cudart"):
        pytest.skip("CUDA's headers are not installed")
    headers = "".join(
        f"#include <{name}>\n"
        for name in ("stdio.h", "cstdint", "float.h", "climits", "cmath", "string.h", "cuda_runtime.h", "cuda_fp16.h")
    )
    source = headers + 'extern "C" __global__ void k(__half* out, __half h, std::uint64_t n) {'
    source += "*out = std::sqrt(n * 1.f) < FLT_MAX / CHAR_BIT ? h : -h; }"
    build = built(
        cuda_filter(source=source, constants=[], launch=Launch("k", 1, 1, ("out", np.float16(1), np.uint64(1))))
    )
    assert list(map(str, build.signatures["k"])) == ["a pointer", "a value of 2 bytes", "an integer of 8 bytes"]


def test_a_target_gets_the_source_in_its_language_with_registers():
    pytest.importorskip("cuda.bindings")
    (kernel,) = cli_json("emit", ROOT / "examples/reduction.py", "--target", "h100")["kernels"]
    assert "extern __shared__" in kernel["source"]
    assert [(launch["blocks"], launch["registers"] > 0) for launch in kernel["resources"]] == [(256, True), (1, True)]


def public_convolution():
    """`defines` replaces the image's size in the source, so that the stand-in is quick."""
    import convolution
    import numpy as np
    from scipy.signal import correlate

    import autotune

    names = {name: getattr(convolution, name) for name in ("source", "parameters", "constraints", "constants")}
    names |= {"inputs": {"image": (46, 62), "d_filter": (15, 15)}, "outputs": {"out": (32, 48)}}
    names |= {"defines": {"image_height": 32, "image_width": 48}, "name": "small"}
    names["launch"] = autotune.Launch("convolution_kernel", (3, 2), (16, 16), ("out", "image", "d_filter"))
    image, taps = (np.random.default_rng(0).integers(4, size=shape).astype("f") for shape in names["inputs"].values())
    print(np.array_equal(autotune.load(names, device="gpu")(image, taps), correlate(image, taps, "valid", "direct")))


@pytest.mark.exhaustive
@needs_gxx
def test_a_public_convolution_is_taken_unchanged(data):
    assert built(ROOT / "benchmarks/convolution.py", {"read_only": 1}).constant_bytes == {"d_filter": 4 * 33 * 33}
    assert on_a_standin("iluvatar", public_convolution) == ["True"]
    family = family_named(ROOT / "benchmarks/convolution.py")
    (batch,) = Space(family, H100, family.problem(()), {}).sample()
    assert count(batch) == 4362  # as its authors publish
