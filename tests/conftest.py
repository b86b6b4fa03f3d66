import functools
import os
import warnings
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from libraries import LIBRARIES
from support import DEVICES, SIMULATORS, saver

import autotune

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if not DEVICES:
    pytest.exit("no device works; `autotune devices` says why", 1)


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    """One cache of builds for all tests and all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"
    for name in ("binaries", "templates"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, binaries):
    cache = tmp_path / "cache"
    cache.mkdir()
    for name in ("binaries", "templates"):
        (cache / name).symlink_to(binaries / name)
    monkeypatch.setenv("AUTOTUNE_CACHE", str(cache))
    monkeypatch.setenv("AUTOTUNE_TUNED", str(tmp_path / "tuned"))
    with warnings.catch_warnings(action="ignore", category=autotune.UntunedWarning):
        yield


@pytest.fixture
def tuned(tmp_path):
    return tmp_path / "tuned"


@pytest.fixture
def save(tmp_path):
    return saver(tmp_path)


@pytest.fixture
def unborrowed(monkeypatch):
    """A card has only its own entries, even if it is like one whose table is shipped."""
    monkeypatch.setattr("autotune.store.dispatch.borrowed_from_others", lambda *_: [])


@pytest.fixture(params=DEVICES, ids=lambda device: f"{device.backend}_{device.kind}")
def device(request):
    return request.param


@pytest.fixture(params=LIBRARIES, ids=lambda library: f"{library.device.backend}_{library.device.kind}-{library.name}")
def library(request):
    return request.param


@pytest.fixture
def cpu():
    return next((device for device in DEVICES if device.kind == "cpu"), None) or pytest.skip("no CPU device")


@pytest.fixture
def cuda():
    return next((device for device in DEVICES if device.backend == "cuda"), None) or pytest.skip("no CUDA device")


@pytest.fixture
def oclgrind():
    return next(iter(SIMULATORS), None) or pytest.skip("Oclgrind is not installed")


@pytest.fixture
def data():
    return Path(os.environ.get("AUTOTUNE_TEST_DATA") or pytest.skip("AUTOTUNE_TEST_DATA is not set"))


@pytest.fixture
def seeded_torch():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def offloaded(monkeypatch, seeded_torch):
    """Forces PyTorch's products onto our kernels, and starts with nothing compiled or reported."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "always")
    monkeypatch.setattr(import_module("autotune.torch.reporting"), "_rows", {})
    import_module("autotune.torch.routes").ROUTES.clear()  # A product is reported only when its route is made.
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    with import_module("torch._inductor.config").patch(shape_padding=False):  # On a GPU, timings decide what is padded.
        yield


@pytest.fixture
def interpreted(monkeypatch):
    """Inductor runs all its passes, but its graphs are interpreted, which saves building C++. Gives those graphs."""
    torch = pytest.importorskip("torch")
    inductor, graphs = import_module("torch._inductor.compile_fx"), []

    def after_passes(module, inputs, **options):
        inductor.view_to_reshape(module)
        with torch._inductor.virtualized.V.set_fake_mode(inductor.fake_tensor_prop(module, inputs)):
            inductor._recursive_post_grad_passes(module, is_inference=options.get("is_inference", False))
        graphs.append(module.graph)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    monkeypatch.setattr("torch._inductor.fx_passes.post_grad.is_gpu", lambda _: True)  # It then takes `addmm` apart.
    compile_fx = inductor.compile_fx
    monkeypatch.setattr(inductor, "compile_fx", functools.partial(compile_fx, inner_compile=after_passes))
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield graphs
