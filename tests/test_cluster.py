"""`--cluster` against real Dask workers on loopback. Preloads make a worker pose as another machine, or die."""

import asyncio
import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import CLI, ROOT, cli, invoke, python_path, run_script
from test_faults import eventually, workers_of

import autotune
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.search.log import TrialLog
from autotune.store.table import Table

distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")

from autotune.cluster import connection, devices, pool  # noqa: E402
from autotune.cluster.checkpoint import Layout, open_checkpoint  # noqa: E402
from autotune.cluster.distances import BlockQueue  # noqa: E402

OTHER_HOST = "from autotune.cluster import devices; import os; devices._host_id = lambda: str(os.getpid())\n"
SMALL_DEVICE = """
from dataclasses import replace
devices.devices = lambda found=devices.devices(): [replace(d, name="Small", allocation_bytes=2**14) for d in found]
"""
# The first worker to reach the given number of requests is killed in the middle of that request.
DYING = """
import itertools, os, threading, time
from autotune.cluster import worker_process
def serve(*arguments, count=itertools.count(), real=worker_process.serve):
    if next(count) == {} and not os.path.exists("../killed"):
        open("../killed", "w").close()
        threading.Thread(target=real, args=arguments).start()
        time.sleep(0.1)
        os.kill(os.getpid(), 9)
    return real(*arguments)
worker_process.serve = serve
"""
# This worker stalls until the other one has been killed.
STALLING = """
import os, time
from autotune.cluster import worker_process
def serve(key, factory, request, *payloads, real=worker_process.serve):
    while request and not os.path.exists("../killed"):
        time.sleep(0.05)
    return real(key, factory, request, *payloads)
worker_process.serve = serve
"""
NAIVE = ["--set", "variant=naive", "--trials", 1, "--device", "cpu"]


class Cluster:
    def __init__(self, address, folder):
        self.address, self._folder, self.workers, self.caches = address, folder, [], []

    def start(self, *preloads):
        """Start a worker for each preload. Each has its own folders, and shares only the compiled kernels."""
        for preload in preloads:
            self.caches.append(home := self._folder / f"worker{len(self.workers)}")
            shutil.copytree(os.environ["AUTOTUNE_CACHE"], home, symlinks=True)
            (home / "preload.py").write_text(preload)
            options = "--no-nanny --nthreads 1 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
            command = [sys.executable, "-m", "dask", "worker", self.address, *options.split(), "--preload=preload.py"]
            own = {"AUTOTUNE_CACHE": str(home), "AUTOTUNE_TUNED": "tuned", "TMPDIR": str(home)} | python_path()
            self.workers.append(subprocess.Popen(command, cwd=home, env=os.environ | own))
        with distributed.Client(self.address, set_as_default=False) as client:
            eventually(lambda: len(client.nthreads()) == len(self.workers))

    @property
    def killed(self):
        return sum(worker.poll() == -signal.SIGKILL for worker in self.workers)

    @property
    def workers_that_tuned(self):
        return sum(any(cache.glob("trials/*/*/*")) for cache in self.caches)


@pytest.fixture
def cluster(tmp_path, cpu):
    with connection._local_cluster(0) as address:
        yield (started := Cluster(address, tmp_path))
        for worker in started.workers:
            worker.kill()
            worker.wait()


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(pool, "_JOIN_SECONDS", 1)
    monkeypatch.setattr(connection, "_REPLY_SECONDS", 2)


@pytest.fixture
def samples(tmp_path):
    """The arguments for 900 samples, which make ten blocks; and a table of 300 more."""
    rng = np.random.default_rng(0)
    for name, count in [("table.tsv", 900), ("other.tsv", 300)]:
        rows = [["#OTU ID", *(f"s{n}" for n in range(count))]]
        rows += [[leaf, *map(str, rng.integers(1, 50, count))] for leaf in "abcde"]
        (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "tree.nwk").write_text("(((a:0.1,b:0.2):0.3,c:0.4):0.1,(d:0.5,e:0.05):0.2);")
    return [tmp_path / "table.tsv", "--tree", tmp_path / "tree.nwk", "--device", "cpu"]


def run(*arguments):
    return json.loads(invoke(*arguments, "--json"))


def expected(samples, **options):
    return autotune.distances(samples[0], samples[2], device="cpu", **options).distances


def read_tsv(text):
    return np.array([line.split("\t")[1:] for line in text.splitlines()[1:]], float)


@pytest.mark.exhaustive
def test_another_worker_takes_over_the_device_of_a_killed_worker(cluster, cpu, tuned):
    cluster.start(*[DYING.format(2)] * 2)
    (kind,) = run("gemm", "--size", "16,24,32", *NAIVE, "--cluster", cluster.address)["devices"]
    problems, table = [GEMM.problem(size) for size in (16, 24, 32)], Table(tuned, cpu.key, GEMM)
    assert cluster.killed == 1 and cluster.workers_that_tuned == 2 and len(kind["results"]) == 3
    assert [entry.problem for entry in table.read()] == problems
    assert all(table.path.with_name(entry.source.name).exists() for entry in table.read())
    assert all(TrialLog(GEMM, cpu, problem).read() for problem in problems)
    eventually(lambda: not any(workers_of(str(cache)) for cache in cluster.caches), 20)


def test_two_workers_that_share_a_device_get_one_slot(cluster):
    cluster.start("", "")
    invoke("gemm", "--size", "16,24", *NAIVE, "--cluster", cluster.address)
    assert cluster.workers_that_tuned == 1


def test_a_device_locked_by_another_command_is_not_timed(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with devices.local_devices("cpu")[0].lock():
        (kind,) = run("gemm", "--size", 16, "--budget", 1, *NAIVE, "--cluster", "local")["devices"]
    assert len(kind["unreached"]) == 1 and not TrialLog(GEMM, cpu, GEMM.problem(16)).read()


@pytest.mark.exhaustive
def test_sizes_are_distributed_and_each_kind_of_device_is_tuned_without_client_files(cluster, tuned, tmp_path):
    (folder := tmp_path / "kernel").mkdir()
    shutil.copy(ROOT / "examples" / "stencil.j2", folder)
    (folder / "beside.py").write_text("side = 64")
    (folder / "heat.py").write_text("import beside\n" + (ROOT / "examples" / "stencil.py").read_text())
    cluster.start(OTHER_HOST, OTHER_HOST, OTHER_HOST + SMALL_DEVICE)
    pins = [f"--set={pin}" for pin in ("width=64", "height=4", "each=4", "staged=0")]
    command = [*CLI, "kernel", folder / "heat.py", "--size=32x32,128x128,160x160", "--trials=1", *pins, "--device=cpu"]
    with subprocess.Popen([*command, "--json", "--cluster", cluster.address], stdout=-1, stderr=-1) as process:
        assert b"Tuning heat" in process.stderr.readline()
        shutil.rmtree(folder)
        printed, notes = process.communicate(timeout=120)
    assert process.returncode == 0, notes
    kinds = {kind["device"]["name"] == "Small": kind for kind in json.loads(printed)["devices"]}
    assert [(len(kinds[small]["results"]), len(kinds[small]["refused"])) for small in (0, 1)] == [(3, 0), (1, 2)]
    assert cluster.workers_that_tuned == 3 and len(list(tuned.glob("*/heat/*.cl"))) == 4


def test_distances_are_distributed_and_survive_a_killed_worker(cluster, samples, tmp_path):
    cluster.start(OTHER_HOST + DYING.format(3), OTHER_HOST + STALLING)
    (kind,) = run("distances", *samples, "-o", tmp_path / "d.npy", "--cluster", cluster.address)["devices"]
    assert cluster.killed == 1 and len(kind["blocks"]) == 2 and sum(kind["blocks"]) == 10
    assert_allclose(np.load(tmp_path / "d.npy"), expected(samples), atol=1e-6)
    assert len((tmp_path / "d.samples.txt").read_text().split()) == 900 and not list(tmp_path.glob(".*"))


def test_nearest_is_distributed_and_survives_a_killed_worker(cluster, samples, tmp_path):
    cluster.start(OTHER_HOST + DYING.format(2), OTHER_HOST + STALLING)
    for options in (["--metric", "weighted-unifrac"], ["--against", tmp_path / "other.tsv"]):
        spread = run("nearest", *samples, *options, "-o", tmp_path / "spread.tsv", "--cluster", cluster.address)
        run("nearest", *samples, *options, "-o", tmp_path / "plain.tsv")
        assert cluster.killed == 1 and sum(spread["devices"][0]["blocks"]) == spread["blocks"] == 4
        assert (tmp_path / "spread.tsv").read_text() == (tmp_path / "plain.tsv").read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("firewall", [False, True])
def test_blocks_pass_the_scheduler_only_if_the_client_cannot_reach_a_worker(
    cluster, samples, tmp_path, monkeypatch, firewall
):
    """The scheduler is in this process, so its connections pass here too."""
    tries, relayed = [], []
    connect, relay = distributed.core.ConnectionPool.connect, distributed.scheduler.gather_from_workers

    async def guarded(connections, address, **options):
        if firewall and isinstance(connections.server(), distributed.Client) and address != cluster.address:
            tries.append(address)
            await asyncio.sleep(60)
        return await connect(connections, address, **options)

    cluster.start("")
    monkeypatch.setattr(distributed.core.ConnectionPool, "connect", guarded)
    monkeypatch.setattr(
        distributed.scheduler, "gather_from_workers", lambda *a, **k: relayed.append(a) or relay(*a, **k)
    )
    invoke("distances", *samples, "-o", tmp_path / "d.npy", "--cluster", cluster.address)
    assert len(tries) == bool(relayed) == firewall
    assert_allclose(np.load(tmp_path / "d.npy"), expected(samples), atol=1e-6)


@pytest.mark.exhaustive
def test_distances_resume_for_the_same_inputs_only(cluster, samples, tmp_path, short_timeouts):
    cluster.start(DYING.format(6))
    with pytest.raises(autotune.Error, match="no worker is left"):
        invoke("distances", *samples, "-o", tmp_path / "d.tsv", "--cluster", cluster.address)
    assert not (tmp_path / "d.tsv").exists()
    shutil.copytree(tmp_path / ".d.tsv.partial", tmp_path / ".e.tsv.gz.partial")

    done = run("distances", *samples, "-o", tmp_path / "d.tsv", "--cluster", "local")
    assert 0 < done["resumed_blocks"] == 10 - sum(done["devices"][0]["blocks"])
    assert_allclose(read_tsv((tmp_path / "d.tsv").read_text()), expected(samples), atol=1e-6)

    samples[2].write_text(samples[2].read_text().replace("0.4", "0.3"))
    assert run("distances", *samples, "-o", tmp_path / "e.tsv.gz", "--cluster", "local")["resumed_blocks"] == 0
    text = gzip.decompress((tmp_path / "e.tsv.gz").read_bytes()).decode()
    assert_allclose(read_tsv(text), expected(samples), atol=1e-6)


def test_similarity_is_tuned_and_then_used_against_another_table(samples, tmp_path, monkeypatch):
    sent, real = [], BlockQueue._serialize
    monkeypatch.setattr(BlockQueue, "_serialize", lambda blocks, side: sent.extend(side) or real(blocks, side))
    (kind,) = run("similarity", *samples, "--trials", 1, "--set", "variant=cpu", "--cluster", "local")["devices"]
    other, path = tmp_path / "other.tsv", tmp_path / "d.npy"
    (used,) = run("distances", *samples, "--against", other, "-o", path, "--cluster", "local")["devices"]
    assert used["origin"] == "nearest" and used["config"]["variant"] == kind["results"][0]["config"]["variant"]
    assert_allclose(np.load(path), expected(samples, against=other), atol=1e-6)
    assert sorted(sent) == list(range(1200))


def test_a_damaged_block_is_not_resumed_and_two_commands_do_not_share_an_output(tmp_path):
    path, layout, ones = tmp_path / "d.npy", Layout(4, 4, 2, square=True), np.ones((2, 2), "f")
    with open_checkpoint(path, layout, "inputs") as checkpoint:
        for block in layout.blocks():
            checkpoint.matrix.write(block, ones)
            checkpoint.record(block, zlib.crc32(ones))
        with pytest.raises(InputError, match="another command"), open_checkpoint(path, layout, "inputs"):
            pass
    matrix = np.load(tmp_path / ".d.npy.partial" / "matrix", "r+")
    matrix[0, 0] = matrix[3, 0] = 0  # the second is in a mirror image
    matrix.flush()
    with open_checkpoint(path, layout, "inputs") as checkpoint:
        assert checkpoint.resumed == {(2, 2)}


def test_ctrl_c_ends_a_local_cluster_which_listens_on_loopback_only(cpu):
    process = subprocess.Popen(
        [*CLI, "gemm", "--size=64", "--budget=200", "--device=cpu", "--cluster=local"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        eventually(lambda: TrialLog(GEMM, cpu, GEMM.problem(64)).read())
        client = psutil.Process(process.pid)
        hosts, children = {link.laddr.ip for link in client.net_connections()}, client.children(recursive=True)
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert len(process.communicate(timeout=60)[1].splitlines()) == 1 and process.returncode == 130
    assert hosts == {"127.0.0.1"} and children
    eventually(lambda: not workers_of(os.environ["AUTOTUNE_CACHE"]), 20)


@pytest.mark.parametrize(
    ("preloads", "message"),
    [
        ([], "no worker has joined"),
        (["import sys; sys.modules['autotune'] = None"], "autotune; install this one"),
        (["from autotune.cluster import devices; devices.code_digest = str"], "another version of autotune"),
        (["from autotune.backends import discovery; discovery._probe = lambda _: []"], "no device works"),
    ],
    ids=["none", "no_autotune", "other_version", "no_device"],
)
def test_a_cluster_without_a_usable_worker_is_bad_input(cluster, short_timeouts, preloads, message):
    cluster.start(*preloads)
    with pytest.raises(InputError, match=message) as raised:
        invoke("gemm", "--cluster", cluster.address)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_scheduler_is_bad_input(short_timeouts, listening):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            invoke("fft", "--cluster", "{}:{}".format(*held.getsockname()))


def test_a_bad_address_and_a_missing_extra_are_bad_input(monkeypatch):
    (line,) = cli("gemm", "--cluster", "everywhere", status=2).stderr.splitlines()
    assert "`local`, or a scheduler's address" in line
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install 'distributed"):
        invoke("gemm", "--cluster", "local")


def test_dask_is_not_imported_without_a_cluster():
    script = "import sys, autotune.commands.main, autotune.commands.tuning; print('dask' in sys.modules)"
    assert run_script("-c", script) == "False\n"


def test_a_gpu_is_listed_once_and_its_host_cpu_only_on_request(cpu, monkeypatch):
    gpus = [replace(cpu, id=f"{b}:{n}", backend=b, kind="gpu", name="H100") for b in ("opencl", "cuda") for n in (5, 6)]
    monkeypatch.setattr(devices, "devices", lambda: [cpu, replace(cpu, id="opencl:9", kind="simulator"), *gpus])
    monkeypatch.setattr(devices, "_pci_address", lambda device: None)
    queries = "", "opencl:h100", "cuda:6", "cpu"
    found = [[physical.device.id for physical in devices.local_devices(query)] for query in queries]
    assert found == [["cuda:5", "cuda:6"], ["opencl:5", "opencl:6"], ["cuda:6"], [cpu.id]]
