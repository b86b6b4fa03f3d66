"""`--cluster` against real Dask workers on loopback. Preloaded code makes one pass for another machine, or die."""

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
from support import CLI, ROOT, cli
from test_commands import invoke
from test_faults import eventually, workers_of

import autotune
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.search.log import TrialLog
from autotune.store.table import Table

distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")

from autotune.cluster import cards, connection, crew  # noqa: E402
from autotune.cluster.cells import Layout  # noqa: E402
from autotune.cluster.distances import Blocks  # noqa: E402
from autotune.cluster.partial import partial_matrix  # noqa: E402

ELSEWHERE = "from autotune.cluster import cards; import os; cards._host = lambda: str(os.getpid())\n"
SMALL_KIND = """
from dataclasses import replace
cards.devices = lambda found=cards.devices(): [replace(d, name="Small", allocation_bytes=2**14) for d in found]
"""
# The first worker to get so many requests is killed in the midst of the last.
DYING = """
import itertools, os, threading, time
from autotune.cluster import resident
def serve(*arguments, count=itertools.count(), real=resident.serve):
    if next(count) == {} and not os.path.exists("../killed"):
        open("../killed", "w").close()
        threading.Thread(target=real, args=arguments).start()
        time.sleep(0.1)
        os.kill(os.getpid(), 9)
    return real(*arguments)
resident.serve = serve
"""
# This one leaves the work to the other until then.
PATIENT = """
import os, time
from autotune.cluster import resident
def serve(key, opening, request, *parcels, real=resident.serve):
    while request and not os.path.exists("../killed"):
        time.sleep(0.05)
    return real(key, opening, request, *parcels)
resident.serve = serve
"""
NAIVE = ["--set", "variant=naive", "--trials", 1, "--device", "cpu"]


class Cluster:
    def __init__(self, address, folder):
        self.address, self._folder, self.workers, self.caches = address, folder, [], []

    def start(self, *preloads):
        """Each worker has its own folders, but for the builds."""
        for preload in preloads:
            self.caches.append(home := self._folder / f"worker{len(self.workers)}")
            shutil.copytree(os.environ["AUTOTUNE_CACHE"], home, symlinks=True)
            (home / "preload.py").write_text(preload)
            options = "--no-nanny --nthreads 1 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
            command = [sys.executable, "-m", "dask", "worker", self.address, *options.split(), "--preload=preload.py"]
            own = {"AUTOTUNE_CACHE": str(home), "AUTOTUNE_TUNED": "tuned", "TMPDIR": str(home), "PYTHONPATH": str(ROOT)}
            self.workers.append(subprocess.Popen(command, cwd=home, env=os.environ | own))
        with distributed.Client(self.address, set_as_default=False) as client:
            eventually(lambda: len(client.nthreads()) == len(self.workers))

    @property
    def killed(self):
        return sum(worker.poll() == -signal.SIGKILL for worker in self.workers)

    @property
    def tuners(self):
        return sum(any(cache.glob("trials/*/*/*")) for cache in self.caches)


@pytest.fixture
def cluster(tmp_path, cpu):
    with connection._local_cluster(0) as address:
        yield (started := Cluster(address, tmp_path))
        for worker in started.workers:
            worker.kill()
            worker.wait()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(crew, "_JOINING_SECONDS", 1)
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 2)


@pytest.fixture
def samples(tmp_path):
    """The arguments for 900 samples, which make ten blocks; and a table of 300 more."""
    random = np.random.default_rng(0)
    for name, count in [("table.tsv", 900), ("other.tsv", 300)]:
        rows = [["#OTU ID", *(f"s{n}" for n in range(count))]]
        rows += [[leaf, *map(str, random.integers(1, 50, count))] for leaf in "abcde"]
        (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "tree.nwk").write_text("(((a:0.1,b:0.2):0.3,c:0.4):0.1,(d:0.5,e:0.05):0.2);")
    return [tmp_path / "table.tsv", "--tree", tmp_path / "tree.nwk", "--device", "cpu"]


def run(*arguments):
    return json.loads(invoke(*arguments, "--json"))


def expected(samples, **options):
    return autotune.distances(samples[0], samples[2], device="cpu", **options).distances


def read_tsv(text):
    return np.array([line.split("\t")[1:] for line in text.splitlines()[1:]], float)


def test_another_worker_takes_over_the_card_of_one_that_is_killed(cluster, cpu, tuned):
    cluster.start(*[DYING.format(2)] * 2)
    (kind,) = run("gemm", "--size", "16,24,32", *NAIVE, "--cluster", cluster.address)["devices"]
    problems, table = [GEMM.problem(size) for size in (16, 24, 32)], Table(tuned, cpu.key, GEMM)
    assert cluster.killed == 1 and cluster.tuners == 2 and len(kind["results"]) == 3
    assert [entry.problem for entry in table.read()] == problems
    assert all(table.path.with_name(entry.source.name).exists() for entry in table.read())
    assert all(TrialLog(GEMM, cpu, problem).read() for problem in problems)
    eventually(lambda: not any(workers_of(str(cache)) for cache in cluster.caches), 20)


def test_two_workers_of_one_card_are_one_device(cluster):
    cluster.start("", "")
    invoke("gemm", "--size", "16,24", *NAIVE, "--cluster", cluster.address)
    assert cluster.tuners == 1


def test_a_card_that_another_command_holds_is_not_timed(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with cards.cards_here("cpu")[0].lock():
        (kind,) = run("gemm", "--size", 16, "--budget", 1, *NAIVE, "--cluster", "local")["devices"]
    assert len(kind["unreached"]) == 1 and not TrialLog(GEMM, cpu, GEMM.problem(16)).read()


def test_sizes_spread_over_like_devices_and_each_kind_is_tuned_without_the_clients_files(cluster, tuned, tmp_path):
    (folder := tmp_path / "kernel").mkdir()
    shutil.copy(ROOT / "examples" / "stencil.j2", folder)
    (folder / "beside.py").write_text("side = 64")
    (folder / "heat.py").write_text("import beside\n" + (ROOT / "examples" / "stencil.py").read_text())
    cluster.start(ELSEWHERE, ELSEWHERE, ELSEWHERE + SMALL_KIND)
    pins = [f"--set={pin}" for pin in ("width=64", "height=4", "each=4", "staged=0")]
    command = [*CLI, "kernel", folder / "heat.py", "--size=32x32,128x128,160x160", "--trials=1", *pins, "--device=cpu"]
    with subprocess.Popen([*command, "--json", "--cluster", cluster.address], stdout=-1, stderr=-1) as process:
        assert b"Tuning heat" in process.stderr.readline()
        shutil.rmtree(folder)
        printed, notes = process.communicate(timeout=120)
    assert process.returncode == 0, notes
    kinds = {kind["device"]["name"] == "Small": kind for kind in json.loads(printed)["devices"]}
    assert [(len(kinds[small]["results"]), len(kinds[small]["refused"])) for small in (0, 1)] == [(3, 0), (1, 2)]
    assert cluster.tuners == 3 and len(list(tuned.glob("*/heat/*.cl"))) == 4


def test_distances_spread_and_survive_a_killed_worker(cluster, samples, tmp_path):
    cluster.start(ELSEWHERE + DYING.format(3), ELSEWHERE + PATIENT)
    (kind,) = run("distances", *samples, "-o", tmp_path / "d.npy", "--cluster", cluster.address)["devices"]
    assert cluster.killed == 1 and len(kind["blocks"]) == 2 and sum(kind["blocks"]) == 10
    assert_allclose(np.load(tmp_path / "d.npy"), expected(samples), atol=1e-6)
    assert len((tmp_path / "d.samples.txt").read_text().split()) == 900 and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("firewall", [False, True])
def test_blocks_pass_the_scheduler_only_if_the_client_cannot_reach_a_worker(
    cluster, samples, tmp_path, monkeypatch, firewall
):
    """The scheduler is in this process, so its connections pass here too."""
    tries, relayed = [], []
    connect, relay = distributed.core.ConnectionPool.connect, distributed.scheduler.gather_from_workers

    async def guarded(pool, address, **options):
        if firewall and isinstance(pool.server(), distributed.Client) and address != cluster.address:
            tries.append(address)
            await asyncio.sleep(60)
        return await connect(pool, address, **options)

    cluster.start("")
    monkeypatch.setattr(distributed.core.ConnectionPool, "connect", guarded)
    monkeypatch.setattr(
        distributed.scheduler, "gather_from_workers", lambda *a, **k: relayed.append(a) or relay(*a, **k)
    )
    invoke("distances", *samples, "-o", tmp_path / "d.npy", "--cluster", cluster.address)
    assert len(tries) == bool(relayed) == firewall
    assert_allclose(np.load(tmp_path / "d.npy"), expected(samples), atol=1e-6)


def test_distances_resume_for_the_same_inputs_only(cluster, samples, tmp_path, impatient):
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
    sent, real = [], Blocks._samples
    monkeypatch.setattr(Blocks, "_samples", lambda blocks, side: sent.extend(side) or real(blocks, side))
    (kind,) = run("similarity", *samples, "--trials", 1, "--set", "variant=cpu", "--cluster", "local")["devices"]
    other, path = tmp_path / "other.tsv", tmp_path / "d.npy"
    (used,) = run("distances", *samples, "--against", other, "-o", path, "--cluster", "local")["devices"]
    assert used["origin"] == "nearest" and used["config"]["variant"] == kind["results"][0]["config"]["variant"]
    assert_allclose(np.load(path), expected(samples, against=other), atol=1e-6)
    assert sorted(sent) == list(range(1200))


def test_a_damaged_block_is_not_resumed_and_two_commands_do_not_share_an_output(tmp_path):
    path, layout, ones = tmp_path / "d.npy", Layout(4, 4, 2, square=True), np.ones((2, 2), "f")
    with partial_matrix(path, layout, "inputs") as (matrix, _):
        for block in layout.blocks():
            matrix.cells.write(block, ones)
            matrix.record(block, zlib.crc32(ones))
        with pytest.raises(InputError, match="another command"), partial_matrix(path, layout, "inputs"):
            pass
    cells = np.load(tmp_path / ".d.npy.partial" / "matrix", "r+")
    cells[0, 0] = cells[3, 0] = 0  # the second is in a mirror image
    cells.flush()
    with partial_matrix(path, layout, "inputs") as (_, finished):
        assert finished == {(2, 2)}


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
        (["from autotune.cluster import cards; cards.code_digest = str"], "another version of autotune"),
        (["from autotune.backends import discovery; discovery._probe = lambda _: []"], "no device works"),
    ],
    ids=["none", "no_autotune", "other_version", "no_device"],
)
def test_a_cluster_without_a_fit_worker_is_bad_input(cluster, impatient, preloads, message):
    cluster.start(*preloads)
    with pytest.raises(InputError, match=message) as refusal:
        invoke("gemm", "--cluster", cluster.address)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_scheduler_is_bad_input(impatient, listening):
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
    with pytest.raises(InputError, match=r"kernel-autotune\[cluster\]"):
        invoke("gemm", "--cluster", "local")


def test_dask_is_not_imported_without_a_cluster():
    script = "import sys, autotune.commands.main, autotune.commands.tuning; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_card_counts_once_and_a_cpu_beside_it_only_on_request(cpu, monkeypatch):
    gpus = [replace(cpu, id=f"{b}:{n}", backend=b, kind="gpu", name="H100") for b in ("opencl", "cuda") for n in (5, 6)]
    monkeypatch.setattr(cards, "devices", lambda: [cpu, replace(cpu, id="opencl:9", kind="simulator"), *gpus])
    monkeypatch.setattr(cards, "_pci_address", lambda device: None)
    found = {ask: [card.device.id for card in cards.cards_here(ask)] for ask in ("", "opencl:h100", "cuda:6", "cpu")}
    assert list(found.values()) == [["cuda:5", "cuda:6"], ["opencl:5", "opencl:6"], ["cuda:6"], [cpu.id]]
