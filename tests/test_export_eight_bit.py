"""An export's int8 and float8 functions: they run Python's kernels, and give its bits or an error."""

import itertools
import random
from ctypes import byref, c_int64

import numpy as np
import pytest
from exported import (
    BAD_ARGUMENT,
    COLUMN_MAJOR,
    OK,
    PLAIN,
    ROW_MAJOR,
    TRANSPOSED,
    Buffer,
    Choice,
    Program,
    build,
    run,
    with_drivers,
)
from support import DEVICES, cli, store
from test_targets import compiled

import autotune
from autotune.backends.interface import View
from autotune.backends.offline import compiler_for
from autotune.backends.targets import target_in
from autotune.commands import gemm
from autotune.commands.options import ProblemOptions
from autotune.errors import InputError
from autotune.export.families import gemm_contents
from autotune.export.fusion import Fusion
from autotune.export.project import project_files, write_project
from autotune.kernels.gemm.eight_bit import EightBit
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.gemm.quantization import MAX_INT8_K
from autotune.kernels.space import format_config
from autotune.runtime.gemm import _builtin_call
from autotune.runtime.scaling import scaled
from autotune.store.dispatch import choose
from autotune.study.measure import Setup

ml_dtypes = pytest.importorskip("ml_dtypes")
GATED = "bias_swiglu_residual_float32"
NAMES = ["i8gemm", "i8gemm_rowwise", "i8gemm_blockwise", "f8gemm_tensorwise", "f8gemm_rowwise", "f8gemm_blockwise"]
NAMES += [f"i8gemm_tensorwise_{GATED}", f"i8gemm_rowwise_{GATED}", f"f8gemm_blockwise_{GATED}"]
NAMES += ["i8gemm_rowwise_bias_gelu_float16"]
TUNED = [
    ((8, 512, 304), "int8", 0, {"variant": "eight_bit", "tile_m": 8, "thread_m": 1}),
    ((200, 256, 144), "int8", 0, {"variant": "eight_bit", "tile_n": 32}),
    ((8, 512, 304), "float8", 128, {"variant": "eight_bit", "tile_m": 16, "thread_m": 2}),
    ((200, 256, 144), "float8", 128, {"variant": "eight_bit", "tile_k": 16}),
    ((96, 256, 160), "float8", 0, {"variant": "naive"}),
]


@pytest.fixture(scope="module", params=[x for x in DEVICES if x.kind == "cpu"], ids=lambda device: device.backend)
def exported(request, tmp_path_factory, binaries):
    """Only two variants compete, since the others take a minute to export. The naive one has float8 unpacked."""
    device, folder = request.param, tmp_path_factory.mktemp("eight_bit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(binaries))
        patch.setattr(GEMM, "variants", (Naive, EightBit))
        for size, dtype, group, config in TUNED:
            problem = GEMM.problem(size, dtype, group=group)
            seconds = GEMM.variant(device, problem, config).estimate()
            store(folder / "tuned", device, problem, config, seconds)
        problems = [GEMM.problem(1, dtype, group=group) for dtype in ("float8", "int8") for group in (128, 0)]
        fusions = [Fusion.parse(text) for text in (GATED.replace("_", "+"), "bias+gelu+float16")]
        contents = gemm_contents(device, folder / "tuned", problems, fusions)
    write_project(folder, project_files(contents))
    return device, folder / "tuned", Program(folder, device), set(contents.catalogue.sources.values())


def drawn(name, m, n, k, transposed=(False, False)):
    """Draws the arguments of `autotune.gemm` for a function. Block scales are stored as their operands are."""
    rng, (_, scaling, *words) = np.random.default_rng(m + n + k), [*name.split("_"), ""]
    result = next((x for x in ("float32", "float16") if x in words), ml_dtypes.bfloat16 if scaling else "int32")
    dtype, width = "int8" if name[0] == "i" else ml_dtypes.float8_e4m3fn, n // 2 if "swiglu" in words else n
    k_blocks, orders = -(-k // 128), ["F" if flag else "C" for flag in transposed]
    given = {"out": np.zeros((m, width), result), "out_dtype": result}
    for x, shape, order in zip("ab", [(m, k), (k, n)], orders, strict=True):
        given[x] = rng.uniform(-128, 128, shape).astype(dtype, order=order)
    shapes = {"rowwise": [(m, 1), (1, n)], "blockwise": [(m, k_blocks), (k_blocks, -(-n // 128))]}
    for x, shape, order in zip("ab" if scaling else "", shapes.get(scaling, [(1, 1)] * 2), orders, strict=False):
        given[f"{x}_scale"] = rng.uniform(0.001, 0.01, shape).astype("float32", order=order)
    for x, shape in {"bias": n, "residual": (m, width)}.items():
        given[x] = rng.normal(size=shape).astype(result) if x in words else None
    return given | {"activation": next((x for x in ("swiglu", "gelu") if x in words), None)}


def call(exported, name, given, order=ROW_MAJOR, transposed=(False, False), *, only_choose=False, **changed):
    """Gives the status, the config and the result. A column-major call is on the transposes of the same arrays."""
    program, (m, k), n = exported[2], given["a"].shape, given["b"].shape[1]
    flags = dict(zip(("a", "b", "a_scale", "b_scale"), transposed * 2, strict=True))
    stored = {x: array.T if flags.get(x) else array for x, array in given.items() if isinstance(array, np.ndarray)}
    views = {
        x: program.put(array.view(f"u{array.itemsize}") if array.size else np.zeros(1)) for x, array in stored.items()
    }
    values = {x: program.at(view) for x, view in views.items()}
    values |= {f"ld_{x}": max(1, array.shape[-1]) for x, array in stored.items()}
    values |= {x: values[value] if isinstance(value, str) else value for x, value in changed.items()}

    def passed(x):
        has_ld = x != "bias" and ("scale" not in x or "blockwise" in name)
        return [values[x], *[c_int64(values[f"ld_{x}"])] * has_ld] if x in stored else []

    step = 1 if order == ROW_MAJOR else -1
    names = *("a", "b")[::step], "out", *("a_scale", "b_scale")[::step], "bias", "residual"
    trans, sides = [TRANSPOSED if flag else PLAIN for flag in transposed[::step]], (*(m, n)[::step], k)
    arguments, choice = (order, *trans, *map(c_int64, sides), *itertools.chain(*map(passed, names))), Choice()
    status = getattr(program.library, f"autotune_{name}_choose")(*arguments, byref(choice))
    if only_choose:
        return status, choice.config and choice.config.decode()
    return program.call(name, *arguments, choice=choice), program.get(views["out"], given["out"])


def pythons_choice(device, root, given):
    def view(x):
        return View(0, x.shape, tuple(stride // x.itemsize for stride in x.strides), str(x.dtype))

    unscaled = _builtin_call(*map(given.get, ("a", "b", "bias", "activation", "residual", "out_dtype")))
    product, _ = scaled(unscaled, given["out"], (1.0, 0.0), given.get("a_scale"), given.get("b_scale"))
    (operands,) = product.operands(product.shapes(None), view, view(given["out"]), weights=False).batches()
    problem, sizes = operands.oriented().problem("ieee")
    return choose(GEMM, device, problem, root, sizes)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
def test_they_choose_pythons_kernel(exported, name):
    (device, root, _, sources), rng, configs = exported, random.Random(0), set()
    sizes = [(round(2 * 150 ** rng.random()), 256 * rng.randint(1, 3), rng.randint(129, 400)) for _ in range(12)]
    for sides in [*sizes, *dict.fromkeys(size for size, *_ in TUNED)]:
        transposed = tuple(sides in sizes and rng.random() < 0.5 for _ in "ab")
        choice = pythons_choice(device, root, given := drawn(name, *sides, transposed))
        for order in (ROW_MAJOR, COLUMN_MAJOR):
            chosen = call(exported, name, given, order, transposed, only_choose=True)
            assert chosen == (OK, format_config(choice.config)), sides
        assert set(choice.plan.generated_sources) <= sources
        configs.add(chosen)
    assert len(configs) > 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
def test_they_give_pythons_bits(exported, name):
    (device, root, *_), odd = exported, NAMES.index(name) % 2 == 1
    sides = (9, 512, 300) if "swiglu" in name else (96, 256, 160) if name == "f8gemm_rowwise" else (21, 131, 259)
    given = drawn(name, *sides, transposed := (name == "f8gemm_blockwise", odd))
    assert name != "f8gemm_rowwise" or pythons_choice(device, root, given).config == {"variant": "naive"}
    expected = autotune.gemm(**given | {"out": None}, device=device, tuned=root)
    assert len(np.unique(expected)) > 100
    for order in (ROW_MAJOR, COLUMN_MAJOR):
        status, result = call(exported, name, given, order, transposed)
        assert (status, result.tobytes()) == (OK, expected.tobytes())


def test_the_example_runs(exported, tmp_path):
    assert "right" in run(exported[1].parent / "shared/example_gemm", env=with_drivers(tmp_path))


def test_int8_is_exact_up_to_the_k_that_could_overflow(exported):
    given = drawn("i8gemm", 2, 2, MAX_INT8_K)
    given["a"][...] = given["b"][...] = -128
    status, result = call(exported, "i8gemm", given)
    assert (status, result.tolist()) == (OK, [[128**2 * MAX_INT8_K] * 2] * 2)
    for name, status in {"i8gemm": BAD_ARGUMENT, "i8gemm_rowwise": BAD_ARGUMENT, "i8gemm_blockwise": OK}.items():
        assert call(exported, name, drawn(name, 2, 2, MAX_INT8_K + 1), only_choose=True)[0] == status
    assert call(exported, "i8gemm", drawn("i8gemm", 2, 2, MAX_INT8_K + 1))[0] == BAD_ARGUMENT


@pytest.mark.parametrize("name", ["i8gemm", f"f8gemm_blockwise_{GATED}"])
def test_an_empty_sum_is_zero(exported, name):
    given = drawn(name, 3, 256, 0)
    given["out"][...] = 7
    if is_gated := "swiglu" in name:
        given["bias"][...] = 0
    status, result = call(exported, name, given, a_scale=Buffer(), b_scale=Buffer())
    assert (status, result.tolist()) == (OK, (given["residual"] if is_gated else 0 * result).tolist())


def test_bad_scales_are_refused(exported):
    program = exported[2]
    short = program.put(np.ones(2, np.float32))
    for name, n, changed, words in [
        ("f8gemm_tensorwise", 256, {"a_scale": Buffer()}, b"missing"),
        ("f8gemm_rowwise", 256, {"b_scale": Buffer()}, b"missing"),
        ("f8gemm_rowwise", 256, {"a_scale": program.at(short)}, b"short"),
        ("f8gemm_tensorwise", 256, {"b_scale": program.at(short, 2)}, b"b_scale is not aligned"),
        ("i8gemm_rowwise", 256, {"b_scale": "out"}, b"C overlaps a scale"),
        ("f8gemm_blockwise", 256, {"a_scale": Buffer()}, b"missing"),
        ("f8gemm_blockwise", 256, {"ld_a_scale": 2}, b"a_scale is 2, and must be at least 3"),
        ("f8gemm_blockwise", 256, {"ld_b_scale": 1}, b"b_scale is 1, and must be at least 2"),
        (f"f8gemm_blockwise_{GATED}", 384, {}, b"n must be a multiple of 256"),
    ]:
        status, result = call(exported, name, drawn(name, 4, n, 300), **changed)
        assert status == BAD_ARGUMENT and not result.any(), (name, changed)
        assert words in program.library.autotune_message(program.handle)


def test_a_table_is_exported_without_its_weight_only_entries(cpu, tuned, tmp_path):
    def export(folder):
        notes = cli("export", "gemm", "--device", cpu.id, "-o", folder).stderr
        return notes, {path.name: path.read_text() for path in folder.glob("*.*")}

    store(tuned, cpu, GEMM.problem(256, "float8", group=128), {"variant": "eight_bit"})
    notes, files = export(tmp_path / "before")
    assert "weight-only" not in notes and "autotune_f8gemm_blockwise(" in files["autotune_gemm.h"]
    for dtype in ("float32", "bfloat16"):
        store(tuned, cpu, GEMM.problem((1, 256, 256), dtype, quantized="float8"), {"variant": "weight_only"})
    notes, with_weights = export(tmp_path / "after")
    assert notes.count("weight-only") == 1 and "(2) are passed over" in notes
    assert with_weights == files


def test_weight_only_entries_alone_leave_float32(cpu, tuned, monkeypatch):
    store(tuned, cpu, GEMM.problem((1, 256, 256), "float16", quantized="int4"), {"variant": "weight_only"})
    monkeypatch.setattr(gemm, "gemm_contents", lambda device, root, problems, fusions: problems)
    assert gemm.GemmCommands(GEMM).export(Setup(GEMM, cpu, tuned), ProblemOptions()) == [GEMM.problem(1)]


def test_what_an_export_lacks_is_named(cpu, tuned, tmp_path):
    (shapes := tmp_path / "shapes.csv").write_text("m,n,k,quantized\n8,256,256,none\n1,256,256,int4\n")
    for options, epilogue, words in [
        ({"quantized": "int4"}, "bias", "no weight-only products"),
        ({"shapes": shapes}, "bias", "no weight-only products"),
        ({"dtype": "float8_e5m2"}, "bias", "float8 is e4m3"),
        ({"dtype": "float8", "group": 64}, "bias", "a side of 128"),
        ({"dtype": "bfloat16"}, "float16", "is for eight-bit operands"),
        ({"dtype": "int8"}, "float16+float32", "more than one type"),
    ]:
        with pytest.raises(InputError, match=words):
            gemm.GemmCommands(GEMM).export(Setup(GEMM, cpu, tuned), ProblemOptions(**options), [Fusion.parse(epilogue)])


def test_hip_compiles(tmp_path, tuned):
    if not compiler_for(device := target_in("gfx906", "hip")):
        pytest.skip("the compilers for hip are not installed")
    contents = gemm_contents(device, tuned, [GEMM.problem(1, "float8", group=128)])
    write_project(tmp_path, project_files(contents))
    assert (build(tmp_path) / "example_gemm").exists()
    assert compiled(device, next(iter(contents.catalogue.sources.values())))
