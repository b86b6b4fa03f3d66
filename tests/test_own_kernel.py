"""A user's own kernel: tuning it, loading it, and its mistakes."""

import shutil

import numpy as np
import pytest
from support import ROOT, cli, cli_json, store

import autotune
from autotune.backends import nvrtc
from autotune.backends.targets import target
from autotune.kernels.families import family_named

SQUARE, STENCIL = ROOT / "examples/square.py", ROOT / "examples/stencil.py"
TALLY = '''
size = {"n": 300}
parameters = {"BLOCK_SIZE": range(32, 129, 32), "way": ["Plain", "Fused"]}
template = """
const int i = BLOCK * {{ BLOCK_SIZE }} + THREAD;
if (i >= n) return;
y[i] = {{ "fma(a, x[at[i]], y[i])" if way == "Fused" else "a * x[at[i]] + y[i]" }};
negated[i] = -at[i];
"""
inputs = lambda n: {"a": (), "x": n, "at": (n, "int32"), "y": n}
outputs = lambda n: {"y": n, "negated": (n, "int32")}
launch = lambda n, BLOCK_SIZE: (n // BLOCK_SIZE + 1, BLOCK_SIZE)
examples = lambda random, n: {"at": random.permutation(n)}
reference = lambda a, x, at, y: (a * x[at] + y, -at)
'''


def changed(tmp_path, old="", new=""):
    assert old in SQUARE.read_text()
    (path := tmp_path / "square.py").write_text(SQUARE.read_text().replace(old, new))
    return path


@pytest.mark.exhaustive
def test_the_square_is_short_and_is_tuned_resumed_and_loaded(device):
    assert len(SQUARE.read_text().splitlines()) < 30
    options = "--size", "1000", "--device", device.id
    for _ in range(2):
        (result,) = cli_json("kernel", SQUARE, *options, "--trials", 3, "--set", "each=1")["results"]
    assert result["trials"] == 1  # the last of four
    assert [r["result"] for r in cli_json("verify", SQUARE, "--device", device.id)["results"]] == ["passed"]
    for n, origin in {1000: "exact", 77: "nearest"}.items():
        kernel, x = autotune.load(str(SQUARE), (n,), device=device), np.arange(n, dtype=np.float32)
        assert (kernel.origin, kernel.config) == (origin, result["config"])
        np.testing.assert_array_equal(kernel(x), x * x)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dtype", "staged"), [("float32", 1), ("float16", 0)])
def test_the_stencil(device, dtype, staged):
    options = "--size", "70x133", "--dtype", dtype, "--set", f"staged={staged}", "--device", device.id
    assert not cli_json("kernel", STENCIL, *options, "--trials", 1)["results"][0]["failed_trials"]
    heat = np.zeros((70, 133), dtype)
    heat[0, 5] = 8
    out = autotune.load(STENCIL, heat.shape, dtype, device, require="exact")(heat, rate=0.125)
    assert (out[:2, 4:7].tolist(), out.sum()) == ([[1, 5, 1], [0, 1, 0]], 8)


@pytest.mark.parametrize("path", [SQUARE, STENCIL])
def test_the_examples_compile_as_cuda(path):
    pytest.importorskip("cuda.bindings")
    family = family_named(path)
    config = {"variant": "own"} | ({"staged": 1} if path == STENCIL else {})
    assert nvrtc.compile_source(target("a100"), family.listing(target("a100"), family.problem(100), config))


def test_scalar_and_integer_inputs_text_parameters_and_in_place_outputs(library, tmp_path):
    (path := tmp_path / "tally.py").write_text(TALLY)
    kernel, at = autotune.load(path, 5, device=library.device), np.int32([4, 0, 1, 3, 2])
    x, y = library.put(np.arange(10, dtype=np.float32))[1::2], library.put(np.ones(5, np.float32))
    same, negated = kernel(2, x, library.put(at), y)
    assert same is y
    assert (library.get(y).tolist(), library.get(negated).tolist()) == ([19, 3, 7, 15, 11], (-at).tolist())
    kernel(1, y, library.put(at), y)
    assert library.get(y).tolist() == [30, 22, 10, 30, 18]


@pytest.mark.exhaustive
def test_pins_in_any_case_and_tables_without_their_file(cpu, tmp_path, tuned):
    (path := tmp_path / "fft.py").write_text(TALLY)
    cli("kernel", path, "--set", "BLOCK_SIZE=96", "--set", "way=Fused", "--device", "cpu")
    path.unlink()
    cli("merge", tuned, "--tuned", tmp_path / "other")
    (table,) = cli_json("show", "--device", "cpu", "--tuned", tmp_path / "other")["tables"]
    assert (table["family"], table["entries"][0]["config"]["way"]) == ("own-fft", "Fused")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def outputs(n):", "def outputs(n)", "line 17: expected ':'"),
        ("x * x\n", "x * y\n", "line 26: NameError"),
        ("x * x\n", "x[1:]\n", "line 25: `reference` should give out as real numbers of shape (99,)"),
        ("x * x\n", "x * 1e999\n", "line 25: `reference` gives NaN or infinity"),
        ("def launch", "def lunch", "`launch` is missing"),
        ("launch(n, threads", "launch(n, thread", "line 21: `launch` asks for 'thread'"),
        ("-(-n // (threads * each))", "n / threads", "line 21: `launch` should give two integers"),
        ("[1, 2, 4, 8]", "[None]", "line 4: `parameters` should be lists"),
        ('{"x": n}', '{"x y": n}', "line 13: `inputs` has 'x y', which is no name in C"),
        ("{{ turn }}", "{{ tunr }}", "line 7: 'tunr' is undefined"),
        ("{{ turn }}", "{{ n }}", "line 7: `n` is a size"),
        ('{"x": n}', '{"x": n, "k": ((), "int32")}', "line 13: `inputs` gives k a type"),
        (
            "def reference",
            "constraints = lambda n: n % 2 == 0\ndef reference",
            "line 25: `constraints` and `launch` leave",
        ),
        ("{% endfor %}", "{% end %}", "line 9: Encountered unknown tag 'end'"),
    ],
)
def test_a_mistake_is_reported_with_its_line(cpu, tmp_path, old, new, words):
    with pytest.raises(autotune.Error) as caught:
        autotune.load(changed(tmp_path, old, new), 99, device=cpu)
    assert "square.py" in str(caught.value) and words in str(caught.value)
    assert caught.value.status == 2


def test_a_mistake_in_a_template_file_has_its_own_line(cpu, tmp_path):
    shutil.copy(STENCIL, tmp_path)
    (tmp_path / "stencil.j2").write_text(STENCIL.with_suffix(".j2").read_text().replace("here = below", "here = blow"))
    with pytest.raises(autotune.Error, match=r"stencil\.j2:23:.*blow"):
        autotune.load(tmp_path / "stencil.py", 9, device=cpu)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ("x[i] * x[i]", "x[i] * y[i]", 1, ("square.py:8:", "square.py(8)")),
        ("x * x\n", "x * y\n", 2, ("square.py, line 26",)),
        ("if (i < n) ", "", 1, ("at 5 float32, it wrote outside out",)),
    ],
)
def test_the_command_stores_nothing_wrong(device, tmp_path, tuned, old, new, status, words):
    options = "--size", 512, "--set", "each=1", "--set", "threads=64", "--device", device.id
    said = cli("kernel", changed(tmp_path, old, new), *options, status=status).stderr
    assert not list(tuned.rglob("dispatch.json"))
    if "<kernel>:" in said and "NVIDIA" in device.name:
        pytest.xfail("NVIDIA's OpenCL compiler ignores #line")
    assert any(word in said for word in words), said


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("if (i < n - 1) out[i] = x[i] * x[i];", r"out\[98\] is nan"),
        ("if (i < n) out[i] = x[i] * x[i] + (i == 7) * 1e-3f;", r"out\[7\] is"),
        ("if (i < n) out[i] = x[i] * x[i], ((GLOBAL float*)x)[i] = 0;", "changed its input x"),
    ],
)
def test_an_edit_that_makes_it_wrong_is_not_loaded(cpu, tmp_path, new, words):
    autotune.tune(changed(tmp_path), [99], device=cpu, budget=0.1)
    with pytest.raises(autotune.Error, match=words):
        autotune.load(changed(tmp_path, "if (i < n) out[i] = x[i] * x[i];", new), 99, device=cpu)


def test_a_stricter_file_is_noticed(cpu, tmp_path):
    lenient = changed(tmp_path, "return x * x", "return 1.2 * x * x\ntolerance = 0.5")
    autotune.tune(lenient, [99], device=cpu, budget=0.1)
    with pytest.raises(autotune.Error, match="is wrong at 99"):
        autotune.load(changed(tmp_path, "return x * x", "return 1.2 * x * x"), 99, device=cpu)


def test_an_integer_that_is_never_written_is_noticed(cpu, tmp_path):
    (tmp_path / "tally_text.py").write_text(TALLY.replace("negated[i] =", "if (at[i] != 1) negated[i] ="))
    (path := tmp_path / "tally.py").write_text("from tally_text import *")
    with pytest.raises(autotune.Error, match="is 0, and the reference has -1"):
        autotune.load(path, 5, device=cpu)


def test_a_call_that_does_not_fit(cpu):
    kernel, x = autotune.load(SQUARE, 4, device=cpu), np.ones(4, np.float32)
    for operands, words in [((), r"takes \(x, out=None\)"), ((x[:3],), "of shape"), ((x, np.ones(4)), "in float32")]:
        with pytest.raises(autotune.Error, match=words):
            kernel(*operands)


@pytest.mark.exhaustive
def test_a_new_size_retires_the_entries(cpu, tuned, tmp_path):
    family = family_named(changed(tmp_path))
    store(tuned, cpu, family.problem(64), {"variant": "own"}, family=family)
    path = changed(tmp_path, '{"n": 1_000_000}', '{"n": 64, "spare": 2}')
    assert cli_json("show", path, "--device", cpu.id)["tables"][0]["entries"][0]["state"] == "retired"
    assert cli_json("verify", path, "--device", cpu.id)["results"][0]["result"] == "retired"
    (entry,) = autotune.tune(path, [(64, 2)], device=cpu, budget=0.1)
    assert entry.problem.size == (64, 2)


def test_files_that_would_share_a_table_are_not_tuned(cpu, tmp_path):
    for name in ("scale+.py", "scale-.py"):
        shutil.copy(SQUARE, tmp_path / name)
    with pytest.raises(autotune.Error, match=r"scale-\.py and scale\+\.py would share the entries of 'scale'"):
        autotune.tune(tmp_path / "scale-.py", [64], device=cpu, budget=0.1)
    assert autotune.load(tmp_path / "scale-.py", 64, device=cpu).origin == "default"
