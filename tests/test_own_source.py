"""A user's whole kernels: their source, their launches and arrays, and declaring them without a file."""

import pickle
import shutil
import threading
import types

import numpy as np
import pytest
from own_kernels import OPENCL_SCALE, scale
from support import ROOT, cli, cli_json, run_script

import autotune
from autotune import Launch
from autotune.kernels.families import family_named
from autotune.search.space import Space, count

TRANSPOSE, REDUCTION = ROOT / "examples/transpose.py", ROOT / "examples/reduction.py"
X = np.arange(100, dtype=np.float32)
FOREVER = "while (THREADS == 4 && n) out[0] = ((volatile __global float*)x)[0];"


@pytest.mark.exhaustive
def test_the_transposition_is_tuned_unchanged(cpu):
    (result,) = cli_json("kernel", TRANSPOSE, "--size", "70x33", "--device", cpu.id)["results"]
    assert (result["trials"], result["failed_trials"], result["tflops"]) == (4, 0, None)
    kernel, x = autotune.load(TRANSPOSE, (70, 33), device=cpu, require="exact"), X.repeat(30)[:2310].reshape(33, 70)
    np.testing.assert_array_equal(kernel(x), x.T)
    assert kernel.source.count("#define TILE") == 1


def test_the_reduction_takes_any_kind_of_array(library):
    kernel = autotune.load(REDUCTION, 50, device=library.device, config={"BLOCKS": 64})
    assert (kernel.origin, kernel.config) == ("given", {"variant": "own", "THREADS": 256, "BLOCKS": 64})
    whole = library.put(X)
    for view, expected in [(whole[:50], X[:50]), (whole[4:54], X[4:54]), (whole[1::2], X[1::2])]:
        assert library.get(kernel(view)).tolist() == [expected.sum()]


def test_a_dict_with_trials_pins_and_floats(cpu):
    kernel = scale("2 * x", "(float)GAIN * x", parameters={"THREADS": [32, 16, 8], "GAIN": [1.5, 2, 2.5]})
    (entry,) = autotune.tune(kernel, device=cpu, trials=3, pins={"THREADS": 16}, seed=1)
    assert entry.config == {"variant": "own", "THREADS": 16, "GAIN": 2.0} and not entry.reference
    tried = {
        trial.config["GAIN"]: trial for trial in autotune.trials(kernel, device=cpu) if trial.config["THREADS"] == 16
    }
    assert [tried[gain].status for gain in (1.5, 2, 2.5)] == ["correctness", "correct", "correctness"]
    loaded = pickle.loads(pickle.dumps(autotune.load(kernel, device=cpu, require="exact")))
    np.testing.assert_array_equal(loaded(X), 2 * X)
    with pytest.raises(autotune.Error, match="is wrong at 100"):
        autotune.load(kernel, device=cpu, config={"GAIN": 2.5})
    with pytest.raises(autotune.Error, match="THREADS cannot be 7"):
        autotune.load(kernel, device=cpu, config={"THREADS": 7})


def test_an_objects_digest_follows_its_functions_and_not_their_place():
    def digest(cell, factor):
        names = {"factor": factor}
        exec(compile("\n" * cell + "reference = lambda x: factor * x", f"<cell {cell}>", "exec"), names)
        return family_named(types.SimpleNamespace(**scale(reference=names["reference"]))).digest

    assert digest(1, 2) == digest(2, 2) != digest(2, 3)


@pytest.mark.exhaustive
def test_with_no_reference_and_no_size_the_default_config_stands_in(cpu, tmp_path):
    source = OPENCL_SCALE.replace("2 * x", "(THREADS == 16 ? 3 : 2) * x")
    (path := tmp_path / "fixed.py").write_text(
        f"import autotune, numpy\nsource = {source!r}\nparameters = {{'THREADS': [32, 16]}}\n"
        "inputs, outputs = {'x': 96}, {'out': 96}\n"
        "launch = lambda THREADS: autotune.Launch('scale', 96 // THREADS, THREADS, ('out', 'x', numpy.int32(96)))"
    )
    said = cli("kernel", path, "--device", cpu.id).stdout
    assert "only against the default config" in said and "2 (1 failed)" in said and "TFLOP" not in said
    (entry,) = cli_json("show", "--device", cpu.id)["tables"][0]["entries"]
    assert (entry["reference"], entry["config"]["THREADS"]) == ("default config", 32)
    np.testing.assert_array_equal(autotune.load(path, device=cpu, require="exact")(X[:96]), 2 * X[:96])
    with pytest.raises(autotune.Error, match="declares no `size`"):
        autotune.load(path, 96, device=cpu)


PARTICLE = np.dtype([("mass", "f4"), ("id", "i2"), ("alive", "?"), ("kind", "u1")])


@pytest.mark.parametrize(
    ("dtype", "ctype"),
    [
        *{"uint8": "uchar", "bool": "uchar", "int16": "short", "int64": "long", "complex128": "double2"}.items(),
        ("S3", "struct { char text[3]; }"),
        (PARTICLE, "struct { float mass; short id; uchar alive, kind; }"),
    ],
    ids=str,
)
def test_arrays_and_scalars_of_any_dtype(cpu, dtype, ctype):
    kernel = scale(
        source=f"typedef {ctype} T;\n__kernel void shift(__global T* out, __global const T* x, T first) {{"
        "const int i = get_global_id(0); out[i] = i ? x[i - 1] : first; }",
        inputs=lambda n: {"x": (n, dtype), "first": ((), dtype)},
        outputs=lambda n: {"out": (n, dtype)},
        launch=lambda n: Launch("shift", n, 1, ("out", "x", "first")),
        reference=lambda x, first: np.append(first, x[:-1]),
    )
    x = (np.arange(14) * (2**58 + 1) if dtype == "int64" else np.arange(14) % 3).astype(dtype)
    out = np.zeros(21, dtype)
    autotune.load(kernel, 7, device=cpu)(x[::2], x[5], out[::-3])
    assert out[::-3].tolist() == [x[5].item(), *x[:12:2].tolist()]
    assert not any(out.reshape(7, 3)[:, :2].tobytes()), "the elements between the view's are untouched"


def test_large_integers_are_compared_exactly(cpu):
    kernel = scale(
        source="__kernel void scale(__global long* out, __global float* x, int n) { *out = (1L << 60) + 1; }",
        outputs={"out": (1, np.int64)},
        reference=lambda: 2**60,
    )
    with pytest.raises(autotune.Error, match=f"is {2**60 + 1}, and the reference has {2**60}"):
        autotune.load(kernel, device=cpu)


def test_local_memory_anywhere_constant_memory_options_and_three_dimensions(cpu):
    import pyopencl

    kernel = scale(
        source="""__kernel void flip(__local float* row, __constant float* x, __global float* out) {
          const int at = (get_global_id(2) * 3 + get_global_id(1)) * SIDE, i = get_local_id(0);
          row[i] = x[at + i];
          barrier(CLK_LOCAL_MEM_FENCE);
          out[at + i] = SIGN row[SIDE - 1 - i];
        }""",
        options=["-DSIGN=-"],
        constants=["x"],
        defines=lambda n: {"SIDE": n},
        inputs=lambda n: {"x": (2, 3, n)},
        outputs=lambda n: {"out": (2, 3, n)},
        launch=lambda n: Launch("flip", (1, 3, 2), n, (pyopencl.LocalMemory(4 * n), "x", "out")),
        reference=lambda x: -x[..., ::-1],
    )
    x = X[:30].reshape(2, 3, 5)
    np.testing.assert_array_equal(autotune.load(kernel, 5, device=cpu)(x), -x[..., ::-1])


@pytest.fixture
def project(tmp_path):
    files = {
        "scale.cl": '// #include "absent.h"\n#include "lib/a.h" /* é */\n#include <b.h>\n#include "lib/a.h"\n'
        '#if 0\n#include "absent.h"\n#include "lib/late.h"\n#endif\n#include "lib/late.h"\n'
        + OPENCL_SCALE.replace("2 * x[i]", "late(twice(x[i]))"),
        "lib/a.h": '#pragma once\n#include "b.h"\nfloat twice(float x) { return FACTOR * x; }',
        "lib/b.h": '/* A guard */\n#ifndef B_H\n#define B_H\n#include "a.h"\nenum { FACTOR = 2 };\n#endif\n',
        "lib/late.h": "#pragma once\nfloat late(float x) { return x; }\n",
    }
    (tmp_path / "lib").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("latin-1"))
    return scale(source=tmp_path / "scale.cl", options=["-I", str(tmp_path / "lib")])


def test_headers_are_part_of_the_source(cpu, project, tmp_path):
    autotune.tune(project, device=cpu, trials=1)
    assert "FACTOR = 2" in autotune.load(project, device=cpu, require="exact").source
    (header := tmp_path / "lib/b.h").write_text(header.read_text().replace("= 2", "= 3"))
    with pytest.raises(autotune.Error, match="is wrong at 100"):
        autotune.load(project, device=cpu)


@pytest.mark.parametrize(
    ("file", "old", "place"), [("lib/a.h", "FACTOR", "a.h:3:"), ("scale.cl", "late(t", "scale.cl:13:")]
)
def test_a_mistake_has_its_own_file_and_line(cpu, project, tmp_path, file, old, place):
    (path := tmp_path / file).write_bytes(path.read_bytes().replace(old.encode(), b"oops + " + old.encode()))
    with pytest.raises(autotune.Error, match=place):
        autotune.load(project, device=cpu)


def test_a_header_that_includes_itself_is_refused(cpu, tmp_path):
    (path := tmp_path / "loop.cl").write_text('#include "loop.cl"\n#include "loop.cl"\n')
    with pytest.raises(autotune.Error, match="100 levels of #include"):
        autotune.load(scale(source=str(path)), device=cpu)


@pytest.mark.exhaustive
def test_a_crash_a_hang_and_a_stray_write_each_cost_one_trial(cpu, monkeypatch):
    monkeypatch.setattr("autotune.search.evaluator.RUN_SECONDS", 4)
    faults = (
        f"if (THREADS == 16) out[1L << 40] = 0; if (THREADS == 8) out[n] = 0; {FOREVER}\n#if THREADS == 2\n?\n#endif\n"
    )
    kernel = scale("if (i < n)", faults + "if (i < n)", parameters={"THREADS": [32, 16, 8, 4, 2]})
    (entry,) = autotune.tune(kernel, device=cpu)
    found = {trial.config["THREADS"]: trial.status for trial in autotune.trials(kernel, device=cpu)}
    assert found == {32: "correct", 16: "runtime", 8: "correctness", 4: "timeout", 2: "compile"}
    assert entry.config["THREADS"] == 32


def launching(*arguments, kernel="scale", blocks=4):
    return {"launch": Launch(kernel, blocks, 32, arguments)}


N = np.int32(100)
ADDING = "out[i] = 2 * x[i]", "out[i] += 2 * x[i]"
SCRATCHING = {
    "source": "__kernel void scale(__global float* out, __global float* first) { *out = first[1024] = 2; }",
    "scratch": {"first": 1024, "second": 1024},
    "outputs": {"out": 1},
    "reference": lambda: 2,
    **launching("out", "first"),
}
TALLYING = {
    "source": "__kernel void scale(__global float* out, __global int* tally) { *out = *tally += 2; }",
    "scratch": {"tally": (1, "int32")},
    "outputs": {"out": 1},
    "launch": Launch("scale", 1, 1, ("out", "tally")),
}
MIXED = {
    "source": "__kernel void scale(__global float* out, __global double* precise, __global float* x) {"
    "const int i = get_global_id(0); precise[i] = out[i] = x[i] / 3; }",
    "size": {"n": 128},
    "outputs": {"out": 128, "precise": (128, "float64")},
    "reference": lambda x: (x / 3, x / 3),
    **launching("out", "precise", "x"),
}
COUNTING = {
    "source": "__kernel void scale(__global int* out, __global float* x, int n) { atomic_inc(out); }",
    "outputs": {"out": (1, "int32")},
    "reference": lambda: 128,
}


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (scale(**launching("out", "x")), "gives scale 2 arguments, and it takes 3: a pointer to float32, "),
        (scale(**launching("out", "x", np.int64(100))), "argument 3 of scale is an integer of 4 bytes.* np.int32"),
        (scale(**launching("out", "x", np.float32(100))), r"gives np.float32\(100.0\). Write np.int32"),
        (scale(**launching("out", N, "x")), "argument 2 of scale is a pointer.*the kernel's order"),
        (scale(**launching("out", "x", 100)), r"passes 100, whose type in C is not known; write it as np.int32"),
        (scale(**launching("out", "x", "n")), "passes 'n'; the arrays are x, out"),
        (scale(**launching("out", X, N)), "passes an array; name it in `inputs`"),
        (scale(**launching("out", "x", N, kernel="scal")), "names the kernel 'scal', and the source has scale"),
        (scale(**launching("out", "x", N, blocks=100 / 32)), "one to three integers"),
        (scale("int n", "int n, __local int* more"), "Give its size as `shared_bytes`"),
        (scale("void scale(", "void typed(", launch=lambda: (4, 32)), "should give an autotune.Launch"),
        (scale(inputs={"x": (100, "float64")}), 'float64 array x. Declare x with the dtype "float32"'),
        (scale("const float* x", "const int* x"), 'pointer to int32.*Declare x with the dtype "int32"'),
        (scale(inputs={"x": (100, "float16")}), 'Declare x with the dtype "float32"'),
        (scale("const int i", "const int THREADS = 4, i"), "Parameters are macros"),
        (
            scale("2 * x", "0 * x", reference=None, size={"n": 1000}, examples={"x": np.ones(1000)}),
            "any config would pass",
        ),
        (scale(constraints=max), "`constraints` fails with ValueError"),
        (scale(**SCRATCHING), "it wrote outside first"),
        (scale(**TALLYING, reference=None), r'right if tally starts at zero.*`zeroed = \["tally"\]`'),
        (scale(**MIXED), r"precise\[\d+\] is .* above the tolerance of 1.0e-12"),
        (scale(*ADDING), r'is nan.*right if out starts at zero.*`zeroed = \["out"\]`'),
        (scale(**COUNTING), r'is 127, and the reference has 128.*`zeroed = \["out"\]`'),
        (scale(*ADDING, reference=None), r"the default config stands in for `reference`.*`zeroed = "),
        (scale("2 * x", "2.0003f * x"), "above the tolerance of 1.0e-05.*set `tolerance = 6e-04`"),
        (scale("const int i", "float row[N]; const int i"), "The size `n` is no constant.*list it in `defines`"),
        (scale("const int i", "float row[n]; const int i"), "The size `n` is no constant.*list it in `defines`"),
        (scale(zeroed=["x"]), "`zeroed` has 'x', but takes only outputs that are no inputs: out"),
        (scale(source="__global__ void scale() {}"), "has source for cuda and hip, and .* runs opencl"),
        (scale(source="absent.cl"), "absent.cl, which is not a file"),
        (scale(restrictions=[]), "no key 'restrictions'; it may have .*constraints"),
        (scale(name=None), "`name` is missing"),
        (scale(constraints=["THRAEDS > 4"]), "`constraints` fails with NameError: name 'THRAEDS'"),
        (scale(flops=lambda n: -n), "`flops` should give a number above zero"),
        (scale(inputs={"x": (100, object)}), "the dtype object, which no device holds"),
        (scale(examples={"x": threading.Lock()}), "must be picklable"),
        (ROOT / "examples/transpose.cl", r'takes the Python file.*`source = Path\("transpose.cl"\)`'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_message_gives_the_cause_and_the_cure(cpu, kernel, words):
    with pytest.raises(autotune.Error, match=f"(?s){words}"):
        autotune.load(kernel, device=cpu)


def test_a_kernel_for_some_sizes_must_say_so(cpu):
    unchecked = {"old": "if (i < n) ", "new": "", "size": {"n": 64}, "parameters": {"THREADS": [32]}}
    with pytest.raises(autotune.Error, match=r"(?s)at 5 float32, it wrote outside out.*say so in `constraints`"):
        autotune.tune(scale(**unchecked), device=cpu)
    assert autotune.tune(scale(**unchecked, constraints=["n % THREADS == 0"]), device=cpu)


def test_a_constraint_may_rely_on_an_earlier_one(cpu):
    parameters, constraints = {"U": [0, 3, 4], "THREADS": [1, 32]}, ["U > 0 and THREADS > 1", "64 % U == 0"]
    family = family_named(scale(parameters=parameters, constraints=constraints))
    (batch,) = Space(family, cpu, family.problem(100), {}).sample()
    assert {name: column.tolist() for name, column in batch.values.items()} == {"U": [4], "THREADS": [32]}
    assert family.default(cpu, family.problem(100))[0] == {"variant": "own", "U": 4, "THREADS": 32}


def test_warnings_of_an_unused_parameter_and_of_a_sample_that_runs_out(cpu):
    parameters = {name: range(1, 11) for name in "abcdefg"} | {"TILES": [1, 2]}
    constraints = ["a + b + c + d + e + f + g + TILES == 8", "n == 100"]
    with pytest.warns(UserWarning) as caught:
        autotune.tune(scale(parameters=parameters, constraints=constraints, **launching("out", "x", N)), device=cpu)
    said = " ".join(str(warning.message) for warning in caught)
    assert "uses the parameter TILES" in said and "sampling finds no more" in said


def test_a_scripts_class_has_one_digest():
    script = (
        "import dataclasses, own_kernels\nfrom autotune.kernels.families import family_named\n"
        "@dataclasses.dataclass\nclass Kernel:\n  factor: int\n"
        "  def reference(self, x): return self.factor * x * Kernel.one\n"
        "Kernel.one, kernel = 1, Kernel(2)\nvars(kernel).update(own_kernels.scale(reference=None, inputs={'x': 1}))\n"
        "print(family_named(kernel).digest)"
    )
    first, second = (run_script("-c", script) for _ in range(2))
    assert first == second


def test_zeroed_outputs_are_cleared_at_each_call(cpu):
    out = np.full(1, 7, np.int32)
    assert autotune.load(scale(**COUNTING, zeroed=["out"]), device=cpu)(X, out).tolist() == [128]


def test_a_template_ignores_the_names_for_whole_kernels_except_a_valid_zeroed(cpu, tmp_path):
    text = (ROOT / "examples/square.py").read_text()
    others = (
        "source = 'notes'\noptions = ['-?']\ndefines = {'x': 1}\nscratch = constants = zeroed = flops = bytes = 'x'\n"
    )
    (path := tmp_path / "square.py").write_text(text + others)
    np.testing.assert_array_equal(autotune.load(path, 100, device=cpu)(X), X * X)
    path.write_text(text.replace("out[i] =", "out[i] +=") + "zeroed = ['out']\n")
    np.testing.assert_array_equal(autotune.load(path, 100, device=cpu)(X, X.copy()), X * X)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "constraints",
    [
        lambda a, b, c, d, e, f, g, h, i: a * b + c * d + e * f + g * h + i < 80 and a != 1,
        ["a > 5", "b == a", "d == c + 1", "e + f == g", lambda h, i: h * i == 12],
        lambda a, b, c, d, e, f, g, h, i: a + b + c + d + e + f + g + h + i < 12,  # 55 of them are valid
    ],
)
def test_a_space_of_a_billion_is_sampled_within_its_constraints(cpu, constraints):
    parameters = {name: range(1, 11) for name in "abcdefghi"}
    family = family_named(scale(parameters=parameters, constraints=constraints, **launching("out", "x", N)))
    space = Space(family, cpu, family.problem(100), {})
    (batch,) = space.sample()
    assert space.sampled and count(batch) > 1 and space.is_valid(space.best_guess())
    for row in range(0, count(batch), 50):
        assert space.is_valid({"variant": "own"} | {name: batch.values[name][row].item() for name in parameters})


def test_the_file_may_be_moved_with_its_table(cpu, tmp_path):
    autotune.tune(TRANSPOSE, [16], device=cpu, trials=1)
    for suffix in (".py", ".cl"):
        shutil.copy(TRANSPOSE.with_suffix(suffix), tmp_path)
    assert (
        cli_json("show", tmp_path / "transpose.py", "--device", cpu.id)["tables"][0]["entries"][0]["state"] == "current"
    )
