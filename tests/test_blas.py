"""The exported BLAS under real programs. Each test reads from the library's report who did the work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from exported import build, fake_driver, run, with_drivers
from support import DEVICES, ROOT, SMALL_TILES, cli, store

from autotune.backends.offline import compiler_for
from autotune.backends.targets import target, target_in
from autotune.commands.shape_lists import listed
from autotune.export.blas import TYPES, with_usual_types
from autotune.export.project import write_project
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.space import format_config

USR_LIB = Path(os.environ.get("AUTOTUNE_TEST_SYSROOT", "/"), "usr/lib").resolve()
DEBIAN = next(USR_LIB.glob("*/blas"), USR_LIB / "blas")
REFERENCE, LAPACK = DEBIAN / "libblas.so.3", DEBIAN.with_name("lapack") / "liblapack.so.3"
# A GPU's driver may be on the inherited path. The last folder has the Fortran runtime.
LIBRARY_PATH = ":".join(map(str, filter(None, [DEBIAN, LAPACK.parent, os.getenv("LD_LIBRARY_PATH"), DEBIAN.parent])))
LETTERS = [x.letter for x in TYPES]
SMALL_DEVICE = {"FAULTY_ALLOCATION": 2**18}
NO_REFERENCE = "Debian's reference BLAS is not installed"


class Outcome(NamedTuple):
    output: str
    messages: list[str]
    calls: dict[str, tuple[int, int]]  # on the device and in the other BLAS, by the type's letter, over all processes

    @property
    def driver(self):
        """What faulty_opencl.c counted."""
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", self.output)}


class Blas:
    def __init__(self, folder, *options):
        cli("export", "gemm", "--blas", *options, "--tuned", folder / "tuned", "-o", folder)
        self.folder, self.built = folder, build(folder)
        self.library = self.built / "libautotune_blas.so"
        (drivers := folder / "drivers").mkdir()
        self.environment = with_drivers(drivers) | {"AUTOTUNE_CACHE": folder / "cache", "AUTOTUNE_REPORT": 1}
        self.environment |= {"AUTOTUNE_OFFLOAD": "always", "PYTHONPATH": ROOT / "tests"}

    def run(self, *command, status=0, stdin=None, cwd=None, **settings):
        environment = {name: str(value) for name, value in (self.environment | settings).items()}
        done = subprocess.run(
            command, env=environment, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        messages, calls = [], {}
        for line in done.stderr.splitlines():
            if counts := re.fullmatch(r"autotune: (.)gemm: (\d+) calls on .*, and (\d+) in .*", line):
                device, host = calls.get(counts[1], (0, 0))
                calls[counts[1]] = device + int(counts[2]), host + int(counts[3])
            else:
                messages.append(line)
        return Outcome(done.stdout, messages, calls)

    def client(self, script, other=REFERENCE, **options):
        if other and not other.exists():
            pytest.skip(NO_REFERENCE)
        command = sys.executable, "-c", f"from blas_client import *\n{script}", self.library, *filter(None, [other])
        return self.run(*command, **options)


@pytest.fixture(scope="module", params=DEVICES, ids=lambda device: f"{device.backend}_{device.kind}")
def blas(request, tmp_path_factory, binaries):
    if "float64" not in request.param.features:
        pytest.skip("the device has no float64")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(binaries))
        exported = Blas(tmp_path_factory.mktemp("blas"), "--device", request.param.id)
    exported.device = request.param
    return exported


@pytest.fixture(scope="module")
def faulty(blas):
    """Runs a client on an OpenCL driver that counts what it is asked, and fails where it is told to."""
    if blas.device.backend != "opencl":
        pytest.skip("the faults are OpenCL's")
    shim, source = blas.folder / "faulty.so", ROOT / "tests/faulty_opencl.c"
    run("cc", "-shared", "-fPIC", source, "-Wl,--no-as-needed", "-lOpenCL", "-ldl", "-o", shim)
    return lambda script, **options: blas.client(script, LD_PRELOAD=shim, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("letter", LETTERS)
@pytest.mark.parametrize(("program", "data", "verdicts"), [("xblat3{}", "{}blat3.in", 2), ("x{}cblat3", "{}in3", 3)])
def test_the_reference_suite_passes_on_the_device(blas, tmp_path, letter, program, data, verdicts):
    """Its verdicts are for the error exits, and for the products in each order."""
    if not (path := DEBIAN / program.format(letter)).exists():
        pytest.skip("libblas-test is not installed")
    settings = {"LD_PRELOAD": blas.library, "LD_LIBRARY_PATH": LIBRARY_PATH}
    done = blas.run(path, stdin=(DEBIAN / data.format(letter)).read_text(), cwd=tmp_path, **settings)
    summary = done.output + "".join(file.read_text() for file in tmp_path.glob("*.out"))
    assert len(re.findall(f"(?i){letter}gemm +PASSED", summary)) == verdicts and "***" not in summary, summary
    on_device, on_host = done.calls[letter]
    assert on_device > 5000 and not on_host and not done.messages


@pytest.mark.exhaustive
@pytest.mark.parametrize("letter", LETTERS)
def test_the_device_alone_is_exact(blas, letter):
    """It needs no other BLAS, so it runs wherever there is a card. The last three products are cut into panels, each
    along another side, and in a complex type the first two of those are thin."""
    script = f"""
alpha, beta = (2 - 1j, 1 + 3j) if "{letter}" in "cz" else (2, -3)
check(37, 29, 21, "CT", alpha, beta, "{letter}", "row")
check(37, 29, 21, "NC", alpha, 0, "{letter}", "column")
check(37, 29, 21, "NN", 0, beta, "{letter}")
check(60, 9000, 300, "NC", alpha, beta, "{letter}")
check(9000, 60, 300, "CN", alpha, 1, "{letter}")
check(130, 140, 9000, "NN", alpha, beta, "{letter}")
"""
    assert blas.client(script, other=None)[1:] == ([], {letter: (5, 0)})


@pytest.fixture(scope="module")
def solver(blas):
    if not (shutil.which("gfortran") and LAPACK.exists()):
        pytest.skip("gfortran or the reference LAPACK is not installed")
    run("gfortran", "-ffpe-trap=invalid,zero", ROOT / "examples/blas/solve.f90", LAPACK, "-o", blas.folder / "solve")
    libraries = {"LD_PRELOAD": blas.library, "LD_LIBRARY_PATH": LIBRARY_PATH}
    return lambda size, **settings: blas.run(blas.folder / "solve", str(size), **libraries, **settings)


def test_lapack_solves_a_system_unchanged(solver):
    done = solver(500)
    assert float(done.output.split()[-1]) < 1e-9 and not done.messages
    assert done.calls["d"][0] > 400 and not done.calls["d"][1]


@pytest.mark.parametrize("limit", ["FAULTY_ALLOCATION", "FAULTY_BUFFER", "FAULTY_MEMORY"])
def test_a_product_is_split_into_panels_that_fit_the_device(blas, faulty, limit):
    """Each side is split, with a ragged end. FAULTY_BUFFER is a limit that the driver enforces and does not report."""
    script = """
for transposes, interface, beta in [("NN", "fortran", -3), ("TN", "row", 0), ("NT", "column", 1), ("CT", "fortran", 0)]:
    check(701, 610, 523, transposes, beta=beta, interface=interface)
"""
    memory = 2**21 * (8 if blas.device.kind == "cpu" else 2)  # The library takes an eighth, or half of a card's.
    done = faulty(script, **{limit: memory if limit == "FAULTY_MEMORY" else 2**19})
    assert done.calls == {"s": (4, 0)} and not done.messages
    assert done.driver["largest"] < 4 * 610 * 523


@pytest.mark.parametrize("sides", [(512, 9000, 64), (9000, 512, 64), (200, 200, 16000), (600000, 4, 4)], ids=str)
def test_each_element_crosses_the_bus_once_and_buffers_are_kept(faulty, sides):
    m, n, k = sides
    done = faulty(f"for _ in range(3): check{sides}")
    assert done.calls == {"s": (3, 0)}
    assert (done.driver["written"], done.driver["read"]) == (3 * 4 * (m * k + k * n), 3 * 4 * m * n)
    assert 5 <= done.driver["buffers"] <= 7, "two operands are in panels, and there may be workspaces"


def test_without_a_product_c_is_only_scaled(faulty):
    done = faulty("check(9, 8, 7, alpha=0); check(9, 8, 7, alpha=0, beta=0); check(9, 8, 0); check(0, 8, 7)")
    assert not done.calls and not done.driver["contexts"]


@pytest.mark.parametrize(("fault", "turn"), [("write", 1), ("write", 20), ("launch", 9), ("read", 2), ("wait", 30)])
def test_the_other_blas_finishes_after_a_failure(faulty, fault, turn):
    """With this beta, a column that was done twice or not at all is wrong."""
    done = faulty("for _ in range(2): check(701, 610, 523)", **SMALL_DEVICE, **{f"FAULTY_{fault}": turn})
    assert done.calls == {"s": (1, 1)} and done.driver["read"] < 4 * 701 * 610
    assert done.driver["read"] or turn == 1
    (message,) = done.messages
    assert "gave error -5" in message and str(REFERENCE.resolve()) in message


def test_a_program_whose_kernel_fails_is_released(faulty, tmp_path):
    done = faulty("check(40, 40, 40)", FAULTY_kernel=1, AUTOTUNE_CACHE=tmp_path / "empty")
    assert "clCreateKernel gave error -5" in done.messages[0]
    assert done.driver["sources"] == done.driver["released"] == 1


def test_the_other_blas_finishes_a_conjugated_product_in_panels(faulty):
    done = faulty("check(701, 610, 523, 'CC', 1j, 2 - 1j, 'c')", FAULTY_ALLOCATION=2**21, FAULTY_read=3)
    assert done.calls == {"c": (1, 0)} and 0 < done.driver["read"] < 8 * 701 * 610
    assert ["gave error -5" in message for message in done.messages] == [True]


def test_a_failed_chunk_leaves_the_rest_of_its_panel_done(faulty):
    done = faulty("check(1024, 1024, 8)", FAULTY_read=2)
    assert 0 < done.driver["read"] < 4 * 2**20 and len(done.messages) == 1


def test_with_no_other_blas_it_takes_every_call_or_stops(faulty):
    assert faulty("check(4, 4, 4)", other=None, AUTOTUNE_OFFLOAD="").calls == {"s": (1, 0)}
    for settings, words in [
        ({"FAULTY_launch": 1}, "No other BLAS has sgemm_, so the program stops"),
        ({"AUTOTUNE_OFFLOAD": "never"}, "no other BLAS has sgemm_, and AUTOTUNE_OFFLOAD is never"),
        ({"AUTOTUNE_OFFLOAD": "yes"}, "must be always or never; got 'yes'"),
    ]:
        done = faulty("check(4, 4, 4); print('returned')", other=None, status=1, **settings)
        assert words in done.messages[0] and "returned" not in done.output
    done = faulty("check(4, 4, 4, 'NX')", other=None, status=1)
    assert done.messages == ["autotune: argument 2 of SGEMM is not valid."]


def test_a_stop_from_another_thread_runs_no_exit_handler_under_the_main_one(blas):
    """The report is printed by an exit handler, so it shows whether they ran."""
    start = "import threading; check(4, 4, 4); ctypes.CDLL(None).puts(b'kept'); bad = (4, 4, 4, 'NX')\n"
    for stop, calls in {"check(*bad)": {"s": (1, 0)}, "threading.Thread(target=check, args=bad).start()": {}}.items():
        done = blas.client(start + stop, other=None, status=1)
        assert done == ("kept\n", ["autotune: argument 2 of SGEMM is not valid."], calls)


def test_a_blas_with_only_the_c_interface_is_found(blas, tmp_path):
    (source := tmp_path / "cblas.c").write_text(
        "#include <stdio.h>\nvoid cblas_dgemm(int order, int ta, int tb, int m, int n, int k, double alpha, void *a, "
        'int lda, void *b, int ldb, double beta, void *c, int ldc) { printf("%d %d %d %d %d %d %g %d %d %g %d", '
        "order, ta, tb, m, n, k, alpha, lda, ldb, beta, ldc); }\n"
        "void cblas_cgemm(int order, int ta, int tb, int m, int n, int k, float *alpha, void *a, int lda, void *b, "
        'int ldb, float *beta) { printf(" %d %g %g", ta, alpha[1], beta[1]); }'
    )
    run("cc", "-shared", "-fPIC", source, "-o", other := tmp_path / "cblas.so")
    script = "call('d', 'row', 'NT', (2, 3, 4), 5, np.ones((2, 6)), np.ones((3, 7)), 8, np.ones((2, 9)))"
    script += "; call('c', 'column', 'CN', (2, 2, 2), 3j, *np.ones((2, 2, 2), 'F'), 4j, np.ones((2, 2), 'F'))"
    assert blas.client(script, other, AUTOTUNE_OFFLOAD="never").output == "102 112 111 3 2 4 5 7 6 8 9 113 3 4"


def test_the_other_blas_judges_what_the_reference_refuses(blas, tmp_path):
    """OpenBLAS takes CblasConjNoTrans, Fortran's R, and a leading dimension of 0 for an empty matrix."""
    (source := tmp_path / "lenient.c").write_text(
        "#include <stdio.h>\nvoid cgemm_(char *ta, char *tb, int *m, int *n, int *k, float *alpha) "
        '{ printf("%c%c %d %d %d %g;", *ta, *tb, *m, *n, *k, alpha[1]); }\n'
        "void cblas_sgemm(int order, int ta, int tb, int m, int n, int k, float alpha, void *a, int lda) "
        '{ printf("%d %d %d %d %d %d %g %d;", order, ta, tb, m, n, k, alpha, lda); }'
    )
    run("cc", "-shared", "-fPIC", source, "-o", other := tmp_path / "lenient.so")
    script = """
call("c", "fortran", "RN", (2, 3, 4), 5j, *np.ones((2, 4, 4), "F"), 0, np.ones((4, 4), "F"))
for trans, k, lda in [(114, 4, 4), (111, 0, 0)]:
    ours.cblas_sgemm(101, trans, 111, 2, 3, k, ctypes.c_float(5), None, lda, None, 3, ctypes.c_float(0), None, 3)
"""
    assert blas.client(script, other) == ("RN 2 3 4 5;101 114 111 2 3 4 5 4;101 111 111 2 3 0 5 0;", [], {})


@pytest.mark.exhaustive
def test_measured_thresholds_decide(blas, faulty, tmp_path):
    """Wherever the thresholds fall, a product at one or between two goes to the device, and one that is below all of
    them does not. They are measured against the BLAS that is named, even where the library itself is preloaded."""
    unmeasured = faulty("for _ in range(2): check(512, 512, 512)", AUTOTUNE_OFFLOAD="")
    assert unmeasured.calls == {"s": (0, 2)} and not unmeasured.driver["contexts"]
    assert [f"autotune_blas_measure '{REFERENCE.resolve()}'" in line for line in unmeasured.messages] == [True]

    printed = blas.run(blas.built / "autotune_blas_measure", REFERENCE, LD_PRELOAD=blas.library).output
    side = int(re.search(r"The device takes sgemm from (\d+)", printed)[1])
    below = faulty(f"check({side}, {side}, {side - 1}); check(2048, 2048, 2)", AUTOTUNE_OFFLOAD="")
    assert below.calls == {"s": (0, 2)} and not below.driver["contexts"] and not below.messages
    between = [(side - 1, 2 * side, 2 * side), (2 * side, side - 1, 2 * side), (2 * side, 2 * side, side - 1)]
    assert faulty(f"for sides in {between}: check(*sides)", AUTOTUNE_OFFLOAD="").calls == {"s": (3, 0)}
    for offload, calls in {"": (1, 1), "never": (0, 2)}.items():
        assert faulty(f"check(8, 8, 8); check{(side,) * 3}", AUTOTUNE_OFFLOAD=offload).calls == {"s": calls}
    assert "cannot load" in blas.run(blas.built / "autotune_blas_measure", tmp_path / "absent.so", status=1).messages[0]
    no_blas = blas.run(blas.built / "autotune_blas_measure", "libm.so.6", status=1)
    assert "has no zgemm" in no_blas.output and "has none of the export's functions" in no_blas.messages[0]


def test_a_blas_that_stalls_does_not_lower_the_threshold(blas, tmp_path):
    """Each call waits as a BLAS's threads do on a busy machine. The smallest square's own work takes microseconds."""
    (source := tmp_path / "stalling.c").write_text(
        "#include <unistd.h>\nvoid sgemm_(char *s, char *t, int *m, int *n, int *k, float *alpha, float *a, int *lda,"
        "float *b, int *ldb, float *beta, float *c) { usleep(10000); for (long j = 0, rows = *m; j < *n; j++)"
        "for (long l = 0; l < *k; l++) for (long i = 0; i < rows; i++)"
        "c[j * rows + i] += a[l * rows + i] * b[j * *k + l]; }"
    )
    run("cc", "-O1", "-shared", "-fPIC", source, "-o", stalling := tmp_path / "stalling.so")
    printed = blas.run(blas.built / "autotune_blas_measure", stalling).output
    assert int(re.search(r"The device takes sgemm from (\d+)", printed)[1]) > 16


def test_threads_share_the_device(blas):
    script = """
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(8).map(lambda i: check(300 + 8 * (i % 3), 500, 200, letter="sdcz"[i % 4], seed=i), range(32)))
"""
    assert blas.client(script, other=None).calls == dict.fromkeys(LETTERS, (8, 0))


def test_a_forked_child_has_the_device_only_if_its_parent_had_not_opened_it(blas, tmp_path):
    """The last children are forked while another thread is on the device."""
    script = """
import os, threading, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork among threads.
def in_child():
    if not (child := os.fork()):
        check(64, 64, 64)
        ctypes.CDLL(None).exit(0)
    assert os.waitpid(child, 0)[1] == 0
in_child()
check(64, 64, 64)
x, out = (np.ones((500, 500), "f") for _ in range(2))
busy = threading.Thread(target=lambda: [call("s", "row", "NN", [500] * 3, 1, x, x, 0, out) for _ in range(40)])
busy.start()
for _ in range(3): in_child()
busy.join()
assert (out == 500).all()
"""
    done = blas.client(script, AUTOTUNE_RECORD=tmp_path / "shapes.csv", OPENBLAS_NUM_THREADS=1)
    assert done.calls == {"s": (42, 3)}
    assert len(done.messages) == 3 and all("before this process was forked" in line for line in done.messages)
    assert sorted(listed("gemm", tmp_path / "shapes.csv", {})[1].values()) == [5, 40]


def test_a_recording_has_the_products_as_the_kernels_run_them(blas, tmp_path):
    script = """
import os
for _ in range(5): check(30, 20, 10, "TN")
os.chdir("/")
check(30, 20, 10, "TN", letter="d", interface="row")
check(30, 20, 10, "CN", letter="z")
"""
    for offload in ("always", "never"):
        blas.client(script, cwd=tmp_path, AUTOTUNE_RECORD="shapes.csv", AUTOTUNE_OFFLOAD=offload)
    assert listed("gemm", tmp_path / "shapes.csv", {})[1] == {
        GEMM.problem((20, 30, 10), layout="row,col", aligned="abc"): 10,
        GEMM.problem((30, 20, 10), "float64", layout="col,row", aligned="abc"): 2,
        GEMM.problem((20, 30, 10), "complex128", layout="row,col", aligned="abc"): 2,
    }
    (other := tmp_path / "notes.txt").write_text("mine")
    done = blas.client(script, AUTOTUNE_RECORD=other, AUTOTUNE_OFFLOAD="never")
    assert done.messages == [f"autotune: cannot record to {other}: it holds something else."]
    assert other.read_text() == "mine"


def test_kernels_are_cached_and_a_damaged_one_is_rebuilt(faulty, tmp_path):
    def sources():
        return faulty("check(40, 40, 40)", AUTOTUNE_CACHE=tmp_path / "new/cache").driver["sources"]

    compiled = sources()
    assert compiled and not sources()
    for damage in (lambda old: old[:-9] + bytes([old[-9] ^ 1]) + old[-8:], lambda old: old[: len(old) // 2]):
        for path in (tmp_path / "new/cache/exports").iterdir():
            path.write_bytes(damage(path.read_bytes()))
        assert sources() == compiled
    assert not sources()


@pytest.mark.skipif(not REFERENCE.exists(), reason=NO_REFERENCE)
def test_an_installed_export_is_found_by_cmake_and_pkg_config(blas, tmp_path):
    run("cmake", "--install", blas.built, "--prefix", prefix := tmp_path / "prefix")
    assert sorted(path.name for path in (prefix / "include").iterdir()) == ["autotune.h", "autotune_gemm.h"]
    for name in ("example_gemm.c", "example.h"):
        shutil.copy(blas.folder / name, tmp_path)
    (tmp_path / "old.c").write_text(
        "void cblas_sgemm(int, int, int, int, int, int, float, float *, int, float *, int, float, float *, int);\n"
        "int main(void) { float a = 3, c;\n"
        "cblas_sgemm(101, 111, 111, 1, 1, 1, 1, &a, 1, &a, 1, 0, &c, 1); return c != 9; }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.17)\nproject(user C)\nfind_package(autotune REQUIRED)\n"
        "add_executable(new example_gemm.c)\ntarget_link_libraries(new autotune::autotune)\n"
        f"add_executable(old old.c)\ntarget_link_libraries(old autotune::blas {REFERENCE})\n"
    )
    run("cmake", "-S", tmp_path, "-B", built := tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", built)
    assert "right" in blas.run(built / "new").output
    assert blas.run(built / "old").calls == {"s": (1, 0)}
    assert blas.run(built / "old", AUTOTUNE_OFFLOAD="never").calls == {"s": (0, 1)}

    if not shutil.which("pkg-config"):
        pytest.skip("pkg-config is not installed")
    (folder,) = prefix.glob("**/pkgconfig")
    for source, package in [("example_gemm.c", "autotune"), ("old.c", "autotune_blas")]:
        flags = run("pkg-config", "--cflags", "--libs", package, env=os.environ | {"PKG_CONFIG_PATH": str(folder)})
        run("cc", tmp_path / source, *flags.split(), f"-Wl,-rpath,{folder.parent}", "-o", built / package)
    assert "right" in blas.run(built / "autotune").output
    assert blas.run(built / "autotune_blas").calls == {"s": (1, 0)}


def test_without_the_device_the_other_blas_has_every_call(blas, tmp_path):
    hidden = {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    done = blas.client("check(9, 9, 9); check(9, 9, 9)", **hidden)
    assert done.calls == {"s": (0, 2)} and ["no driver lists" in line for line in done.messages] == [True]


def test_the_types_that_are_exported(cpu, tmp_path):
    assert [x.dtype for x in with_usual_types(target("arc-a750"), [], "ieee")] == ["float32", "complex64"]
    assert [x.precision for x in with_usual_types(target("h100"), [], "split")] == ["split", "ieee"] * 2
    options = "--blas", "--device", cpu.id, "-o", tmp_path
    assert "--blas is for gemm" in cli("export", "fft", *options, status=2).stderr
    assert "needs one of float32" in cli("export", "gemm", "--dtype", "float16", *options, status=2).stderr


def test_only_a_new_export_of_gemm_removes_the_blas(blas, tmp_path):
    for path in blas.folder.glob("blas_*"):
        shutil.copy(path, tmp_path)
    (mine := tmp_path / "blas_mine.c").write_text("")
    write_project(tmp_path, {"autotune_fft.c": "\n"})
    assert (tmp_path / "blas_calls.c").exists()
    write_project(tmp_path, {"autotune_gemm.c": "\n"})
    assert list(tmp_path.glob("blas_*")) == [mine]


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("nvcc"), reason="CUDA's headers are not installed")
def test_cuda_copies_panels_through_pinned_memory(tmp_path):
    """The stand-in driver checks each copy and runs no kernel, so each result is the 1 that its memory starts with."""
    pytest.importorskip("cuda.bindings")
    _, own = store(tmp_path / "tuned", target("h100"), GEMM.problem(24), SMALL_TILES)
    h100 = Blas(tmp_path, "--target", "h100", "--dtype", "float32")
    catalogue = (tmp_path / "autotune_gemm_data.inc").read_text()
    assert format_config(own.config) in catalogue and "{128.0, 128.0, 128.0" not in catalogue, "only its own are small"
    script = """
a, b, c = (np.ones(shape, "f", "F") for shape in [(1024, 64), (64, 5000), (1024, 5000)])
call("s", "fortran", "NN", (1024, 5000, 64), 2, a, b, 3, c)
print("result", *np.unique(c))
"""
    settings = {"LD_PRELOAD": fake_driver(tmp_path), "FAKE_MAJOR": 9}
    for _compiled_then_cached in range(2):
        done = h100.client(script, **settings)
        assert done.calls == {"s": (1, 0)} and not done.messages
        assert done.output.count("gemm") == 3 and "result 5.0\n" in done.output
    done = h100.client(script, **settings | {"FAKE_MAJOR": 8})
    assert "result 131.0\n" in done.output and "Fake has another compute capability" in done.messages[0]
    assert h100.client("check(9, 9, 9, letter='d')", **settings)[1:] == ([], {"d": (0, 1)})
    assert "lacks that type" in h100.client("check(9, 9, 9, letter='d')", other=None, status=1).messages[0]


@pytest.mark.exhaustive
def test_hip_builds(tmp_path):
    if not compiler_for(target_in("gfx906", "hip")):
        pytest.skip("the compilers for hip are not installed")
    library = Blas(tmp_path, "--target", "gfx906", "--language", "hip", "--dtype", "complex128").library
    symbols = {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()}
    assert symbols == {name for x in LETTERS for name in (f"{x}gemm_", f"cblas_{x}gemm")}
