"""Exports, built and run: they choose as Python does, and are right or give an error."""

import ctypes
import dataclasses
import functools
import itertools
import random
import shutil

import numpy as np
import pyopencl
import pytest
from exported import (
    BAD_ARGUMENT,
    COLUMN_MAJOR,
    NO_KERNEL,
    OK,
    PLAIN,
    ROW_MAJOR,
    SHORT_WORKSPACE,
    STRICT,
    TRANSPOSED,
    WRONG_DEVICE,
    Buffer,
    Program,
    Tree,
    build,
    gemm_choice,
    run,
    with_drivers,
)
from msgspec.structs import replace
from own_kernels import scale as scaling_kernel
from scipy import sparse
from support import DEVICES, ROOT, SMALL_TILES, cli, integers, store
from test_similarity import plain_walk
from test_targets import compiled

from autotune import Launch
from autotune.backends.offline import compiler_for
from autotune.backends.targets import target_in
from autotune.export.families import gemm_function_name
from autotune.export.fusion import Fusion
from autotune.export.own import own_contents
from autotune.export.project import project_files, write_project
from autotune.formats.trees import Tree as Forest, load_tree
from autotune.kernels.families import family_named
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.operand import Shape, Storage
from autotune.kernels.gemm.problem import problem_of_call
from autotune.kernels.gemm.quantization import Scheme
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.space import format_config
from autotune.store.cards import Card, record_card
from autotune.store.dispatch import choose, pool_for

FAMILIES = ("gemm", "fft", "similarity")
TRANSFORMS = [FFT.problem(257, batch=5), FFT.problem((6, 20), "float32", batch=3), FFT.problem(2**16, batch=3)]
LAYOUTS = list(itertools.product((ROW_MAJOR, COLUMN_MAJOR), *[(PLAIN, TRANSPOSED)] * 2))
NO_DRIVER = """#include "autotune_internal.h"
autotune_memory autotune_memory_of(autotune_input array, uint64_t bytes) { return (autotune_memory){%s, bytes, 0, 0}; }
"""
NEVER_CALLED = ("check_memory", "begin", "run", "fail")
STUBS = [f"-Wl,--defsym=autotune_{call}=autotune_memory_of" for call in NEVER_CALLED]


@pytest.fixture(scope="module", params=DEVICES, ids=lambda device: f"{device.backend}_{device.kind}")
def exported(request, tmp_path_factory, binaries):
    """Exports all families into one folder, from a table whose winners are not the first defaults."""
    device, folder = request.param, tmp_path_factory.mktemp("export")
    products = [GEMM.problem(size) for size in (300, (8, 500, 300), (40, 24, 9000))] + [GEMM.problem(99, "float16")]
    samples = [replace(SIMILARITY.problem(count), tree="abc", terms=90, filled=30) for count in (9, 300)]
    for family, problems in zip((GEMM, FFT, SIMILARITY), (products, TRANSFORMS, samples), strict=True):
        for place, problem in enumerate(problems):
            config = [*itertools.islice(family.defaults(device, problem), 2 + place)][-1]
            seconds = (1 + place / 3) * family.variant(device, problem, config).estimate()
            store(folder / "tuned", device, problem, config, seconds, family)
    (folder / "tree.nwk").write_text("(('a \"??/':0.1,b:0.2):0.3,c:0.4);")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(binaries))
        for family in FAMILIES:
            tree = ["--tree", folder / "tree.nwk"] * (family == "similarity")
            cli("export", family, *tree, "--device", device.id, "--tuned", folder / "tuned", "-o", folder)
    return device, folder, Program(folder, device)


def random_call(rng, most):
    """Gives BLAS's arguments, and each operand as a shape, strides and an offset in elements."""
    order, *transposes = layout = rng.choice(LAYOUTS)
    m, n, k = sides = [rng.choice([1, 8, 1]) * round(most ** rng.random()) for _ in range(3)]
    lds, views = [], []
    for (rows, columns), trans in zip([(m, k), (k, n), (m, n)], [*transposes, PLAIN], strict=True):
        row_major = (order == ROW_MAJOR) == (trans == PLAIN)
        lds.append(ld := (columns if row_major else rows) + rng.choice([0, 0, 1, 8]))
        views.append(((rows, columns), (ld, 1) if row_major else (1, ld), rng.choice([0, 0, 0, 1])))
    return layout, sides, lds, views


def pythons_config(device, root, dtype, views):
    def storage(view, output=False):
        return Storage.of((1, *view[0]), (0, *view[1]), output=output)

    if not storage(views[2], output=True):
        views = [(shape[::-1], strides[::-1], offset) for shape, strides, offset in (views[1], views[0], views[2])]
    stored, shape = [*map(storage, views[:2]), storage(views[2], output=True)], Shape(*views[2][0], views[0][0][1], 1)
    offsets = [view[2] * np.dtype(dtype).itemsize for view in views]
    problem = problem_of_call(shape, [dtype] * 3, "ieee", stored, offsets, Scheme())
    sizes = shape._asdict() | {f"ld{x}": s.ld for x, s in zip("abc", stored, strict=True)}
    sizes = problem.sizes | sizes | {f"stride_{x}": 0 for x in "abc"}
    return format_config(choose(GEMM, device, problem, root, sizes).config)


def assert_chooses_as_python(library, at, device, root, dtype):
    rng, itemsize, configs = random.Random(1), np.dtype(dtype).itemsize, set()
    calls = [random_call(rng, 4096) for _ in range(300)]
    for entry in pool_for(GEMM, device, root).entries:
        m, n, k, _ = entry.problem.shape
        views = [((rows, columns), (columns, 1), 0) for rows, columns in [(m, k), (k, n), (m, n)]]
        calls.append((LAYOUTS[0], (m, n, k), (k, n, n), views))
    for layout, sides, lds, views in calls:
        arrays = [at(offset * itemsize) for *_, offset in views]
        status, choice = gemm_choice(library, gemm_function_name(dtype, "ieee", Fusion()), layout, sides, arrays, lds)
        assert (status, choice.config.decode()) == (OK, pythons_config(device, root, dtype, views)), (layout, views)
        configs.add(choice.config)
    return configs


@pytest.mark.exhaustive
def test_the_examples_run_under_the_sanitizers(exported, tmp_path):
    device, folder, _ = exported
    environment = with_drivers(tmp_path, sanitized=True) | {"ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0"}
    built = build(folder, "-fsanitize=address,undefined -fno-sanitize-recover=all")
    for family in FAMILIES:
        assert "right" in run(built / f"example_{family}", env=environment), device
    run("cmake", "-S", ROOT / "examples/solver", "-B", tmp_path / "solver", f"-DEXPORT={folder}")
    run("cmake", "--build", tmp_path / "solver")
    assert float(run(tmp_path / "solver/solver", env=environment).split()[-1]) < 1e-5
    run("c++", *STRICT.split(), "-fsyntax-only", "-xc++", *(folder / f"autotune_{family}.h" for family in FAMILIES))


def test_gemm_chooses_as_python(exported):
    device, folder, program = exported
    at = functools.partial(program.at, program.put(np.zeros(4)))
    assert len(assert_chooses_as_python(program.library, at, device, folder / "tuned", "float32")) > 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "language", "dtype"),
    [("h100", "cuda", "float16"), ("h200", "opencl", "float32"), ("arc-a750", "opencl", "float32")],
)
def test_dispatch_for_a_card_that_is_not_here(tmp_path, tuned, name, language, dtype):
    """The H100 has a shipped table, the H200 pools one with its own and a smaller card's, and the Arc has defaults."""
    device = target_in(name, language)
    if name == "h200":
        smaller = dataclasses.replace(device, name="Smaller", units=114)
        store(tuned, device, GEMM.problem(4096), {"variant": "tiled"})
        record_card(store(tuned, smaller, GEMM.problem(2000), SMALL_TILES)[0], Card.of(smaller))
    cli("export", "gemm", "--target", name, "--language", language, "--dtype", dtype, "-o", tmp_path)
    sources = (tmp_path / f"autotune_{part}.c" for part in ("gemm", "dispatch"))
    (tmp_path / "run.c").write_text(NO_DRIVER % ("0, (uintptr_t)array" if device.ptx else "0, array.offset"))
    library = tmp_path / "dispatch.so"
    run("cc", "-std=c99", *STRICT.split(), "-shared", "-fPIC", *sources, tmp_path / "run.c", *STUBS, "-o", library)
    at = ctypes.c_void_p if device.ptx else lambda offset: Buffer(None, offset)
    assert len(assert_chooses_as_python(ctypes.CDLL(str(library)), at, device, tuned, dtype)) > 9


@pytest.mark.parametrize(("name", "dtype", "calls"), [("sgemm", "float32", 24), ("hgemm", "float16", 6)])
def test_gemm_is_exact_and_writes_nothing_else(exported, name, dtype, calls):
    program, rng = exported[2], random.Random(2)
    for seed in range(calls):
        layout, sides, lds, views = random_call(rng, 24)
        alpha, beta = rng.choice([(1, 0), (2, -1), (0, 2)])
        flats = [integers(2 + (s[0] - 1) * d[0] + s[1] * d[1], dtype, seed) for s, d, _ in views]
        a, b, c = (
            np.lib.stride_tricks.as_strided(flat[offset:], shape, np.multiply(strides, flat.itemsize))
            for flat, (shape, strides, offset) in zip(flats, views, strict=True)
        )
        expected = alpha * (a.astype(float) @ b) + beta * c
        for unread in [c] * (not beta) + [a, b] * (not alpha):
            unread[...] = np.nan
        on_device = list(map(program.put, flats))
        arrays = [program.at(x, offset * c.itemsize) for x, (*_, offset) in zip(on_device, views, strict=True)]
        assert program.gemm(name, layout, sides, arrays, lds, alpha, beta) == OK
        c[...] = expected
        np.testing.assert_array_equal(program.get(on_device[2], flats[2]), flats[2])


def test_gemm_on_blocks_of_one_matrix_and_on_nothing(exported):
    program, whole = exported[2], integers((8, 8))
    view, layout = program.put(whole), LAYOUTS[0]
    below, right, corner = (program.at(view, 4 * at) for at in (24, 3, 27))
    assert program.gemm("sgemm", layout, (5, 5, 3), [below, right, corner], [8] * 3, -1, 1) == OK
    assert program.gemm("sgemm", layout, (5, 5, 4), [below, right, corner], [8] * 3) == BAD_ARGUMENT
    assert program.gemm("sgemm", layout, (5, 0, 3), [below, right, corner], [8] * 3) == OK
    assert program.gemm("sgemm", layout, (5, 5, 0), [below, right, corner], [8] * 3, 1, 2) == OK
    whole[3:, 3:] = 2 * (whole[3:, 3:] - whole[3:, :3] @ whole[:3, 3:])
    np.testing.assert_array_equal(program.get(view, whole), whole)


@pytest.mark.parametrize("layout", [LAYOUTS[0], LAYOUTS[5], LAYOUTS[6]])
@pytest.mark.parametrize("strides", [(96, 64, 128), (0, 67, 97), (101, 0, 96)])
def test_a_strided_batch_is_exact_and_writes_nothing_else(exported, layout, strides):
    program, (order, *transposes), sides = exported[2], layout, (12, 8, 8)
    flats, views, lds = [integers(600, seed=seed) for seed in range(3)], [], []
    for flat, shape, trans, stride in zip(
        flats, [(12, 8), (8, 8), (12, 8)], [*transposes, PLAIN], strides, strict=True
    ):
        steps = (shape[1], 1) if (order == ROW_MAJOR) == (trans == PLAIN) else (1, shape[0])
        views.append(np.lib.stride_tricks.as_strided(flat, (4, *shape), np.multiply((stride, *steps), 4)))
        lds.append(max(steps))
    on_device = list(map(program.put, flats))
    assert program.gemm("sgemm", layout, sides, map(program.at, on_device), lds, 2, -1, strides=strides, batch=4) == OK
    views[2][...] = 2 * views[0] @ views[1] - views[2]
    np.testing.assert_array_equal(program.get(on_device[2], flats[2]), flats[2])


def test_batches_may_interleave_but_not_overlap(exported):
    program, stack = exported[2], integers((3, 8, 8))
    view, other = program.put(stack), program.at(program.put(stack))
    below, right, corner = (program.at(view, 4 * at) for at in (24, 3, 27))
    for arrays, strides, batch, words in [
        ([below, right, corner], (64, 64, 64), 3, b""),
        ([below, right, corner], (64, 64, 64), 0, b""),
        ([below, right, corner], (64, 64, 64), -1, b"batch is negative"),
        ([below, right, corner], (64, -64, 64), 3, b"stride_b is negative"),
        ([below, right, corner], (3, 64, 64), 3, b"C overlaps A or B"),
        ([other, other, corner], (64, 64, 4), 3, b"stride_c is 4, so the matrices of c overlap"),
    ]:
        status = program.gemm("sgemm", LAYOUTS[0], (5, 5, 3), arrays, [8] * 3, -1, 1, strides=strides, batch=batch)
        assert (status, program.library.autotune_message(program.handle)) == (BAD_ARGUMENT if words else OK, words)
    stack[:, 3:, 3:] -= stack[:, 3:, :3] @ stack[:, :3, 3:]
    np.testing.assert_array_equal(program.get(view, stack), stack)


def test_a_sub_buffer_overlaps_its_parent(exported):
    program = exported[2]
    if program.on_cuda:
        pytest.skip("CUDA has no sub-buffers")
    whole = pyopencl.Buffer(program.stream.handle.context, 0, 2**14)
    parts = [whole.get_sub_region(origin, 2**12) for origin in (0, 2**13)]
    a, inside, beside = (Buffer(buffer.int_ptr, 0) for buffer in (whole, *parts))
    for c, ld, status, words in [
        (inside, 8, BAD_ARGUMENT, b"C overlaps A or B"),
        (beside, 7, BAD_ARGUMENT, b"lda is 7, and must be at least 8"),
        (beside, 8, OK, b""),
    ]:
        assert program.gemm("sgemm", LAYOUTS[0], (8, 8, 8), [a, a, c], [ld] * 3) == status
        assert program.library.autotune_message(program.handle) == words


def test_gemm_refuses_what_it_cannot_do(exported):
    program, ones = exported[2], np.ones(40 * 9000, np.float32)
    views = [program.put(ones) for _ in range(3)]
    arrays, usual = list(map(program.at, views)), LAYOUTS[0]
    for layout, sides, lds, words in [
        (usual, (-1, 4, 4), (4, 4, 4), b"m is negative"),
        (usual, (4, 4, 4), (4, 3, 4), b"ldb is 3, and must be at least 4"),
        (usual, (2**62, 4, 4), (4, 4, 4), b"a spans more than"),
        (usual, (2**19,) * 3, (2**19,) * 3, b"more than 2^56 multiply-adds"),
        ((0, PLAIN, PLAIN), (4, 4, 4), (4, 4, 4), b"order is 0"),
        ((ROW_MAJOR, PLAIN, 7), (4, 4, 4), (4, 4, 4), b"trans_b is 7"),
        *[(usual, (4, 4, 4), (4, 4, 2**20), b"array c is missing, short")] * (not program.on_cuda),
        *[((COLUMN_MAJOR, PLAIN, PLAIN), (4, 4, 4), (2**20, 4, 4), b"array a is missing")] * (not program.on_cuda),
    ]:
        assert program.gemm("sgemm", layout, sides, arrays, lds) == BAD_ARGUMENT
        assert words in program.library.autotune_message(program.handle)
    assert program.gemm("hgemm", usual, (40, 24, 9001), arrays, (9001, 24, 24), short=1) == SHORT_WORKSPACE
    np.testing.assert_array_equal(program.get(views[2], ones), ones)


@pytest.mark.parametrize("tuned_problem", TRANSFORMS, ids=str)
def test_fft(exported, tuned_problem):
    device, folder, program = exported
    for batch in [*range(1, 10), 100, 1000]:
        problem = replace(tuned_problem, batch=batch)
        config = choose(FFT, device, problem, folder / "tuned").config
        assert program.fft_choice(problem, -1)[1].config.decode() == format_config(config)
    problem, axes = replace(tuned_problem, batch=7), range(1, 1 + len(tuned_problem.shape))
    noise = np.random.default_rng(0).standard_normal((2, 7, *problem.shape))
    x = (noise[0] + 1j * noise[1] if not problem.real else noise[0]).astype(problem.dtype)
    expected = (np.fft.rfftn if problem.real else np.fft.fftn)(x, axes=axes)
    signal, spectrum = program.put(x), program.put(0 * expected)
    back = program.put(0 * x) if problem.real else spectrum
    for direction, scale, source, out, like in [
        (-1, 1, signal, spectrum, expected),
        (1, 7 / x.size, spectrum, back, x),
    ]:
        assert program.fft(problem, direction, scale, program.at(source), program.at(out)) == OK
        assert np.linalg.norm(program.get(out, like) - like) < 2e-6 * np.linalg.norm(like)


def test_fft_refuses_what_it_cannot_do(exported):
    program = exported[2]
    x, out = (program.put(np.zeros(2**19, np.float32)) for _ in range(2))
    for problem, direction, target_array, short, status in [
        (FFT.problem(258), -1, program.at(out), 0, NO_KERNEL),
        (TRANSFORMS[0], 0, program.at(out), 0, BAD_ARGUMENT),
        (TRANSFORMS[0], -1, program.at(x, 8), 0, BAD_ARGUMENT),
        (TRANSFORMS[0], -1, program.at(out, 4), 0, BAD_ARGUMENT),
        (TRANSFORMS[2], -1, program.at(out), 1, SHORT_WORKSPACE),
    ]:
        assert program.fft(problem, direction, 1, program.at(x), target_array, short) == status


@pytest.mark.parametrize(("nodes", "count", "digest"), [(3, 2, ""), (60, 9, "abc"), (200, 300, "abc"), (900, 70, "d")])
def test_similarity(exported, nodes, count, digest):
    """The forests have chains and lengths below 0 and above 1, and one sample is empty."""
    device, folder, program = exported
    rng = np.random.default_rng(nodes)
    parents = np.array([*(rng.integers(node + 1, min(nodes, node + 12)) for node in range(nodes - 1)), -1])
    parents[nodes // 2] = -1 if nodes > 3 else parents[1]
    lengths = rng.choice([0, 1, 1.5, -0.02, *rng.random(12) / 2], nodes) * (parents >= 0)
    leaves = ~np.isin(np.arange(nodes), parents) & (parents >= 0)
    counts = rng.integers(1, 9, (count, nodes)) * (rng.random((count, nodes)) < 0.6) * leaves
    counts[-1] = 0
    tree, shares = Forest(parents, lengths, {}), counts / np.maximum(1, counts.sum(1, keepdims=True))
    expected = plain_walk(tree, shares, "floor")
    np.fill_diagonal(expected, 0)
    status, samples = program.samples(tree, sparse.csr_array(counts), digest)
    problem = Collection(tree, sparse.csr_array(shares), digest=digest).problem()
    python = choose(SIMILARITY, device, problem, folder / "tuned")
    for rows, columns in [(range(count), range(count)), (range(1, count), range(count // 2 + 1))]:
        done, config, out = program.distances(samples, rows, columns)
        assert (status, done, config) == (OK, OK, format_config(python.config))
        np.testing.assert_allclose(out[:, :-1], expected[np.ix_(rows, columns)], atol=1e-6)
        assert (out[:, -1] == -1).all()
    assert program.distances(samples, range(count), range(count), short=1)[0] == SHORT_WORKSPACE
    assert program.distances(samples, range(count + 1), range(count))[0] == BAD_ARGUMENT
    program.library.autotune_samples_destroy(samples)


def test_the_exported_tree_and_bad_tables(exported):
    _, folder, program = exported
    tree, leaves = Tree.in_dll(program.library, "autotune_exported_tree"), load_tree(folder / "tree.nwk").leaves
    names = (ctypes.c_char_p * tree.nodes).from_address(tree.names)
    assert {name.decode(): node for node, name in enumerate(names) if name} == leaves
    table = np.eye(tree.nodes)[list(leaves.values())]
    _, _, out = program.distances(program.samples(tree, sparse.csr_array(table))[1], range(1), range(3))
    np.testing.assert_allclose(out[0, :3], [0, 0.2, 1], atol=1e-6)
    for bad in (-table, np.nan * table, np.eye(tree.nodes), np.eye(tree.nodes + 1)[-1:]):
        assert program.samples(tree, sparse.csr_array(bad))[0] == BAD_ARGUMENT


def test_a_size_of_ones_own_may_be_named_t(cpu, tuned, tmp_path):
    """No prefix may turn a user's name into one of C's, such as `size_t`."""
    shapes = {"inputs": lambda t: {"x": t}, "outputs": lambda t: {"out": t}}
    launch = Launch("scale", 4, 32, ("out", "x", np.int32(100)))
    family = family_named(scaling_kernel(size={"t": 100}, launch=launch, **shapes))
    write_project(tmp_path, project_files(own_contents(family, cpu, tuned, [family.problem(100)])))
    run("cc", "-std=c99", *STRICT.split(), "-fsyntax-only", tmp_path / "autotune_own_scale.c")


@pytest.mark.exhaustive
def test_kernels_for_another_device_give_an_error(cpu, tmp_path):
    cli("export", "fft", "--target", "arc-a750", "--size", 64, "-o", tmp_path)
    program = Program(tmp_path, cpu)
    x = program.put(np.zeros(64, np.complex64))
    assert program.fft(FFT.problem(64), -1, 1, program.at(x), program.at(x)) == WRONG_DEVICE
    message = program.library.autotune_message(program.handle).decode()
    assert "is for another device: it was exported for Intel(R) Arc(TM) A750" in message
    assert cpu.name in message and message.endswith("is not a GPU")


@pytest.mark.exhaustive
@pytest.mark.parametrize("language", ["cuda", "hip"])
def test_cuda_and_hip_compile(cpu, tmp_path, language):
    """Compiles all the host code, and one kernel of each name."""
    device = target_in("v100" if language == "cuda" else "gfx906", language)
    if not (shutil.which("nvcc") if language == "cuda" else compiler_for(device)):
        pytest.skip(f"the compilers for {language} are not installed")
    for family, *options in [("gemm", "--dtype", "float16"), ("fft", "--size", "1009,65536"), ("similarity",)]:
        said = cli("export", family, *options, "--device", "cpu", "--language", language, "-o", tmp_path).stderr
        assert f"does not run {language}" in said
    assert (build(tmp_path, "-O2") / "example_similarity").exists()
    kernels = {path.name.partition("-")[0]: path for path in sorted(tmp_path.glob("kernels/*/*"))}
    assert {"tiled", "reduce_partials", "pass1", "sparse", "dense"} <= kernels.keys()
    for path in kernels.values():
        assert compiled(device, path.read_text())


@pytest.mark.exhaustive
def test_an_export_harms_no_other_file(cpu, tmp_path):
    options = "export", "fft", "--device", "cpu", "-o", tmp_path
    cli(*options, "--size", 64)
    (tmp_path / "kernels/fft/mine.cl").write_text("")
    before = set((tmp_path / "kernels/fft").iterdir())
    cli(*options, "--size", 100)
    assert [path.name for path in before if path.exists()] == ["mine.cl"]
    assert "in another language" in cli(*options, "--language", "hip", status=2).stderr
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    assert "was not written by an export" in cli(*options, status=2).stderr
    assert "unknown language" in cli(*options, "--language", "c", status=2).stderr
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"


@pytest.mark.exhaustive
def test_an_export_names_the_families_that_it_leaves_with_older_host_code(cpu, tmp_path):
    def export(family):
        return cli("export", family, "--size", 64, "--device", cpu.id, "-o", tmp_path / "both").stderr

    assert "export these again" not in export("fft") + export("similarity")
    with (tmp_path / "both" / "autotune_internal.h").open("a") as header:
        header.write("/* as another release wrote it */\n")
    assert "export these again too: similarity" in export("fft")
