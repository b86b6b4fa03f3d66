"""Complex products: the three ways to a real product, their scalars and conjugations, and the commands."""

import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import cli, integers, random_config, runnable, store, under_oclgrind, variants_for
from test_targets import COMPILED, usages

import autotune
from autotune.backends.discovery import open_device
from autotune.backends.targets import target
from autotune.kernels.gemm.complex_tiled import ComplexTiled
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem
from autotune.store import dispatch

# A size and a layout for each way to a real product, with the side that is thin and the factor that is expanded.
WAYS = {
    "usual": ((37, 29, 21), "row,row", "", "b"),
    "transposed": ((37, 29, 21), "col,col", "", "b"),
    "few-rows": ((3, 301, 259), "row,row", "m", ""),
    "few-rows-k-major": ((3, 301, 259), "row,col", "m", "a"),
    "few-columns": ((301, 3, 259), "col,col", "n", ""),
}
each_way = pytest.mark.parametrize("way", WAYS)


def gaussian(shape, dtype="complex64", seed=0):
    """Gives small Gaussian integers, whose products are exact."""
    return (integers(shape, seed=2 * seed) + 1j * integers(shape, seed=2 * seed + 1)).astype(dtype)


def factors(way, make=gaussian):
    (m, n, k), layout, *_ = WAYS[way]
    a, b = (
        np.asarray(make(x, seed=i), order="C" if layout[4 * i] == "r" else "F") for i, x in enumerate([(m, k), (k, n)])
    )
    return a, b


def needs(device, dtype):
    if dtype == "complex128" and "float64" not in device.features:
        pytest.skip("no float64")


@each_way
def test_scalars_and_conjugations(device, way):
    size, layout, thin, expanded = WAYS[way]
    problem = GEMM.problem(size, "complex64", layout=layout)
    assert (problem.thin, problem.expanded) == (thin, expanded)
    a, b = factors(way)
    old = gaussian(size[:2], seed=2)
    for conjugate, (alpha, beta) in itertools.product(
        ("", "a", "b", "ab"), [(1, 0), (2, -1), (2 - 1j, 3), (-1, 1 + 2j)]
    ):
        exact = alpha * (a.conj() if "a" in conjugate else a) @ (b.conj() if "b" in conjugate else b) + beta * old
        out = old.copy() if beta else np.full_like(old, np.nan)
        autotune.gemm(a, b, out, alpha=alpha, beta=beta, conjugate=conjugate, device=device)
        np.testing.assert_array_equal(out, exact, err_msg=f"{conjugate} {alpha} {beta}")


@each_way
def test_each_part_is_as_accurate_as_four_real_products(device, way):
    """With three products in place of four, the small part would have the large one's error."""

    def lopsided(shape, seed):
        parts = np.random.default_rng(seed).standard_normal((2, *shape))
        return (parts[0] + 1e-6j * parts[1]).astype("complex64")

    a, b = factors(way, lopsided)
    exact = a.astype("complex128") @ b
    error = autotune.gemm(a, b, device=device) - exact
    for part in (np.real, np.imag):
        assert np.linalg.norm(part(error)) < 1e-6 * np.linalg.norm(part(exact))


@each_way
def test_inf_and_nan_come_out_as_from_four_real_products(device, way):
    a, b = factors(way)
    a[0, 1], a[1, 2], b[3, 1] = np.inf, complex(1, np.nan), complex(0, -np.inf)
    out = autotune.gemm(a, b, alpha=2, device=device)
    with np.errstate(invalid="ignore"):
        (rr, ri), (ir, ii) = ([np.einsum("ik,kj", x, y) for y in (b.real, b.imag)] for x in (a.real, a.imag))
        np.testing.assert_array_equal(out.real, 2 * (rr - ii))
        np.testing.assert_array_equal(out.imag, 2 * (ri + ir))


def test_an_imaginary_part_that_rounds_to_zero_leaves_a_real_scalar(device):
    (a, b), old = factors("usual"), gaussian((37, 29), seed=2)
    out = autotune.gemm(a, b, old.copy(), alpha=2 + 1e-60j, beta=3 + 1e-60j, device=device)
    np.testing.assert_array_equal(out, 2 * a @ b + 3 * old)


def test_an_alpha_of_zero_and_empty_dimensions(device):
    a, b, old = np.full((5, 4), np.nan, "complex64"), np.full((4, 3), np.nan, "complex64"), gaussian((5, 3))
    np.testing.assert_array_equal(autotune.gemm(a, b, old.copy(), alpha=0, beta=2j, device=device), 2j * old)
    np.testing.assert_array_equal(autotune.gemm(a[:, :0], b[:0], old.copy(), alpha=1j, beta=2, device=device), 2 * old)
    np.testing.assert_array_equal(autotune.gemm(a, b, old * np.nan, alpha=np.array(0j), device=device), 0 * old)
    assert autotune.gemm(a[:0], b, device=device).shape == (0, 3)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_views_and_batches_of_every_kind_of_array(library, dtype):
    """Each call is made twice, since a repeated one takes a shorter path."""
    needs(library.device, dtype)
    bases = gaussian(3 * 9 * 14 + 1, dtype), gaussian(2 * 14 * 11, dtype, 1), gaussian(3 * 12 * 10, dtype, 2)
    a, b = bases[0][1:].reshape(3, 9, 14), bases[1].reshape(14, 22)[:, ::2]
    for out in (bases[2].reshape(3, 10, 12)[:, :9, 1:], bases[2].reshape(3, 12, 10).swapaxes(1, 2)[:, 1:, :11]):
        flats, before = [*map(library.put, bases)], bases[2].copy()
        views = [library.view(*each) for each in zip(flats, (a, b, out), bases, strict=True)]
        for alpha, conjugate in [(1j, "a"), (2, "a"), (1 + 1j, "b")]:
            library.gemm(*views, alpha=alpha, beta=-1j, conjugate=conjugate)
            out[...] = alpha * (a.conj() @ b if conjugate == "a" else a @ b.conj()) - 1j * out
        np.testing.assert_array_equal(library.get(flats[2]), bases[2])
        assert (bases[2] != before).any()


def test_an_array_may_start_on_any_real_number(cpu):
    a = integers(2 * 8 * 8 + 1, "float64")[1:].view("complex128").reshape(8, 8)
    out = integers(2 * 8 * 8 + 1, "float64", 1)[1:].view("complex128").reshape(8, 8)
    exact = a.T @ a + 1j * out
    np.testing.assert_array_equal(autotune.gemm(a.T, a, out, beta=1j, device=cpu), exact)


def test_an_output_that_is_an_input_and_vectors(device):
    a, x = gaussian((37, 37)), gaussian(37, seed=1)
    assert autotune.gemm(x, x, conjugate="a", device=device) == np.vdot(x, x)
    exact = a @ a + 1j * a
    np.testing.assert_array_equal(autotune.gemm(a, a, a, beta=1j, device=device), exact)


@pytest.mark.parametrize("way", ["usual", "few-rows-k-major"])
def test_bias_and_residual(library, way):
    (m, n, _), (a, b) = WAYS[way][0], factors(way)
    old, given = gaussian((m, n), seed=2), (library.put(a), library.put(b.T).T if way != "usual" else library.put(b))
    for bias in (gaussian(n, seed=3), integers((m, 1))):
        out = library.put(old)
        library.gemm(*given, out, alpha=1j, beta=2, bias=library.put(bias), residual=out)
        np.testing.assert_array_equal(library.get(out), 1j * a @ b + 3 * old + bias)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activation": "relu"}, "neither `activation` nor `epilogue`"),
        ({"activation": "swiglu"}, "neither `activation` nor `epilogue`"),
        ({"epilogue": np.exp}, "neither `activation` nor `epilogue`"),
        ({"out_dtype": "complex128"}, "no other `out_dtype`"),
        ({"out": integers((4, 4))}, "and the result complex64$"),
        ({"a_scale": 2.0}, "`a_scale` and `b_scale` are for"),
        ({"alpha": "1j"}, "must be numbers"),
        ({"beta": 1j}, "beta scales `out`"),
        ({"conjugate": True}, "`conjugate` is"),
        ({"bias": np.array(["a"] * 4)}, "must hold numbers"),
        ({"b": integers((4, 4))}, "must share one dtype"),
        ({"a": integers((4, 4)), "b": integers((4, 4)), "alpha": 1j}, "must be real numbers"),
        ({"a": integers((4, 4)), "b": integers((4, 4)), "out_dtype": "complex64"}, "out_dtype must be one of"),
    ],
)
def test_what_is_refused(options, words):
    with pytest.raises(autotune.Error, match=words):
        autotune.gemm(**{"a": gaussian((4, 4)), "b": gaussian((4, 4))} | options)


def test_every_variant_computes_complex_products(device):
    """Variants, types and ways take turns, and each runs on a batch."""
    context, ways = open_device(device), itertools.cycle(WAYS.values())
    tested = []
    for place, cls in enumerate(GEMM.variants):
        kinds = [kind for kind in runnable(cls, device) if kind[0] in ("float32", "float64")]
        if not kinds or cls not in variants_for(device):
            continue
        (real, precision), config = kinds[place % len(kinds)], None
        while not config:
            size, layout, *_ = next(ways)
            problem = GEMM.problem(size, {"float32": "complex64", "float64": "complex128"}[real], precision, layout, 2)
            config = random_config(cls, device, problem, place)
        harness = GEMM.harness(context, problem)
        assert harness.verify(GEMM.variant(device, problem, config).plan()) <= harness.error_bound
        tested.append(cls.name)
    assert {"naive", "tiled"} <= set(tested)


@pytest.mark.parametrize("seed", range(4))
def test_expanding_b_in_the_mainloop(device, tuned, seed):
    dtype, layout = ("complex64", "complex128")[seed == 3], ("row,row", "col,row")[seed % 2]
    needs(device, dtype)
    problem = GEMM.problem((37, 29 + seed, 150), dtype, layout=layout)
    config = random_config(ComplexTiled, device, problem, seed)
    assert "real_b" not in GEMM.plan(device, problem, config).workspaces
    store(tuned, device, problem, config)
    assert dispatch.choose(GEMM, device, problem, tuned).config == config
    a, b = np.asarray(gaussian((37, 150), dtype), order="CF"[seed % 2]), gaussian((150, 29 + seed), dtype, 1)
    old = gaussian(problem.shape[:2], dtype, 2)
    for conjugate, (alpha, beta) in itertools.product(("", "a", "b", "ab"), [(2, -1), (2 - 1j, 1 + 2j)]):
        exact = alpha * (a.conj() if "a" in conjugate else a) @ (b.conj() if "b" in conjugate else b) + beta * old
        out = autotune.gemm(a, b, old.copy(), alpha=alpha, beta=beta, conjugate=conjugate, device=device)
        np.testing.assert_array_equal(out, exact, err_msg=f"{conjugate} {alpha} {beta}")


def test_the_harness_sees_a_wrong_sign(device):
    problem = GEMM.problem((37, 29, 21), "complex64")
    harness, plan = GEMM.harness(open_device(device), problem), GEMM.default(device, problem)[1]
    harness.sizes |= {"conjugate_a": 1}
    for check, words in [(harness.quick_check, "wrong on small integers"), (harness.check_error, "on random inputs")]:
        with pytest.raises(autotune.Error, match=words):
            check(harness.launcher(plan))


@pytest.mark.parametrize(("precision", "bound"), [("split", 1e-6), ("tf32", 1e-3)])
def test_tensor_core_precisions(cuda, precision, bound):
    if "mma" not in cuda.features:
        pytest.skip("no tensor cores")
    a, b = np.random.default_rng(0).standard_normal((2, 515, 1030), "float32").view("complex64")
    exact = 1j * a.conj().astype("complex128") @ b
    error = autotune.gemm(a, b, alpha=1j, conjugate="a", precision=precision, device=cuda) - exact
    assert np.linalg.norm(error) < bound * np.linalg.norm(exact)


def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    script = """
import autotune
from autotune.backends.discovery import open_device
from autotune.kernels.gemm.family import GEMM, GemmProblem
device = next(device for device in autotune.devices() if device.kind == "simulator")
for layout, thin in [("col,col", ""), ("row,col", "m"), ("row,col", "n")]:
    problem = GemmProblem(3, 5, 6, 2, "complex64", layout=layout, aligned="", thin=thin)
    GEMM.harness(open_device(device), problem).verify(GEMM.plan(device, problem, {"variant": "naive"}))
print("right")
"""
    assert under_oclgrind(script) == ("right", "")


@pytest.mark.parametrize("device", COMPILED.values(), ids=COMPILED)
def test_the_passes_build_for_the_targets(device):
    dtypes = itertools.cycle(["complex64", *["complex128"] * ("float64" in device.features)])
    for way, dtype in zip(("transposed", "few-rows"), dtypes, strict=False):
        problem = GEMM.problem(WAYS[way][0], dtype, layout=WAYS[way][1])
        plan = GEMM.plan(device, problem, {"variant": "naive"})
        for launch, usage in usages(device, replace(plan, launches=[x for x in plan.launches if x.name != "gemm"])):
            assert (usage.spill_bytes, usage.private_bytes) == (0, 0), (problem, launch.name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_thin_product_does_not_copy_its_large_factor(layout):
    for size in [(1, 4096, 4096), (4096, 1, 4096), (16, 4096, 4096), (4096, 16, 4096)]:
        problem = GEMM.problem(size, "complex64", layout=layout)
        plan = GEMM.plan(target("h100"), problem, {"variant": "naive"})
        assert plan.workspace_bytes(problem.sizes) < max(problem.array_bytes) / 50


def test_a_factor_may_have_more_than_2_to_the_31_elements():
    problem = GEMM.problem(2**16, "complex64", layout="col,col")
    launches = GEMM.default(target("h100"), problem)[1].listing(problem.sizes).partition("\n\n")[0]
    assert f"runs_b={2**30}" in launches
    assert f"ldb={2**17}" in launches


@pytest.mark.parametrize(
    ("dtype", "precision", "variants"),
    [
        ("complex64", "ieee", {"tiled", "repacked", "complex_tiled"}),
        ("complex128", "ieee", {"mma"}),
        ("complex64", "split", {"wgmma"}),
    ],
)
def test_real_entries_serve_complex_problems(tuned, dtype, precision, variants):
    problem = GEMM.problem(4096, dtype, precision)
    choice = dispatch.choose(GEMM, target("h100"), problem, tuned)
    assert choice.entry and choice.config["variant"] in variants
    assert GemmProblem(1, 1, 1).distance(problem) == float("inf")


def test_tuning_loading_and_recording(cpu, tmp_path, monkeypatch):
    size, layout, *_ = WAYS["few-rows-k-major"]
    (entry,) = autotune.tune("gemm", [size], "complex64", layout=layout, device=cpu, budget=0.1)
    assert entry.problem.thin == "m"
    monkeypatch.setenv("AUTOTUNE_RECORD", str(recording := tmp_path / "shapes.csv"))
    kernel = autotune.load("gemm", size, "complex64", cpu, layout=layout, require="exact")
    a, b = factors("few-rows-k-major")
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    (row,) = csv.DictReader(recording.read_text().splitlines())
    options = {name: row[name] for name in ("dtype", "layout", "aligned")}
    assert GEMM.problem([int(row[side]) for side in "mnk"], **options) == entry.problem


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_vendors_library_computes_the_same(device, dtype):
    needs(device, dtype)
    harness = GEMM.harness(open_device(device), GEMM.problem((37, 29, 21), dtype, layout="row,col"))
    library = next(GEMM.libraries(harness), None) or pytest.skip("no library is installed")
    assert harness.error(library.launch) < harness.error_bound


@pytest.mark.exhaustive
def test_the_commands(cpu, tuned):
    store(tuned, cpu, GEMM.problem((37, 29, 21), "complex128"), {"variant": "naive"})
    assert "complex128" in cli("verify", "--device", cpu.id).stdout
    assert "complex_embed" in cli("emit", "gemm", "--target", "v100", "--dtype", "complex64").stdout
    assert "complex products" in cli("explain", "gemm", "--size", 64, "--dtype", "complex64", status=2).stderr
    with pytest.raises(autotune.Error, match="no activation"):
        autotune.tune("gemm", [64], "complex64", activation="relu")
