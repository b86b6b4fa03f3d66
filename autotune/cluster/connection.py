"""From the text of `--cluster` to a crew of workers. Dask is first imported here."""

import asyncio
import importlib.util
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from autotune.cluster import resident
from autotune.cluster.cards import cards_here
from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.cluster.crew import Crew

_ADDRESS = re.compile(r"([a-z]+://)?([\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})")
_ANSWER_SECONDS = 6
_CLOSING_SECONDS = 3
_LOOPBACK = "127.0.0.1"
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's watch over itself would take time from the kernels on a CPU.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
}


@contextmanager
def connect(cluster: str, device: str | None, note: Callable[[str], None]) -> Iterator["Crew"]:
    """`note` is told of workers that are left out or lost."""
    request, local = device or "", cluster.lower() == "local"
    if not local and not ((match := _ADDRESS.fullmatch(cluster)) and 0 < int(match["port"]) < 2**16):
        raise InputError(f"--cluster is `local`, or a scheduler's address such as tcp://host:8786; got {cluster!r}")
    if not importlib.util.find_spec("distributed"):
        raise InputError("--cluster needs Dask, from the extra `cluster`: pip install 'kernel-autotune[cluster]'")
    logging.disable()  # for good, since Dask also logs while the interpreter ends
    warnings.filterwarnings("ignore", module="dask|distributed|tornado")
    with ExitStack() as stack:
        address = stack.enter_context(_local_cluster(len(cards_here(request)))) if local else _answering(cluster)
        from distributed import Client

        from autotune.cluster.crew import Crew

        client = Client(address, timeout=_ANSWER_SECONDS, set_as_default=False, direct_to_workers=True)
        try:
            yield Crew(client, request, note, is_local=local)
        finally:
            with suppress(OSError):
                client.close(_CLOSING_SECONDS)


@contextmanager
def _local_cluster(workers: int) -> Iterator[str]:
    """Gives its address. The workers are threads of this process, since each card gets a subprocess anyway."""
    import dask.config
    from distributed import LocalCluster

    with (
        tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as folder,
        dask.config.set(_LOCAL_CONFIG | {"temporary-directory": folder}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=False,
            memory_limit=0,
            host=f"tcp://{_LOOPBACK}",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # else it takes port 8787, with nothing to serve
        ) as cluster,
    ):
        try:
            yield cluster.scheduler_address
        finally:
            resident.stop_all()


def _answering(address: str) -> str:
    """Dask's client would wait for ever on a port that accepts and stays silent."""
    from distributed import Security, rpc

    async def ask() -> str:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            return str((await peer.identity())["type"])

    try:
        role = asyncio.run(asyncio.wait_for(ask(), _ANSWER_SECONDS))
    except Exception as error:  # whatever listens there may send anything
        cause = str(error) or f"nothing came in {_ANSWER_SECONDS} s"
        raise InputError(f"no Dask scheduler answers at {address}: {cause}") from None
    if "Scheduler" not in role:
        raise InputError(f"{address} is a Dask {role.lower()}; give the scheduler's address")
    return address
