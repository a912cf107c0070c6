"""Device storage: on a GPU if present, and on torch CPU tensors and array-api-strict."""

import importlib.util
from functools import partial

import array_api_strict as strict
import numpy as np
import pytest
from problems import compute_relative_error, make_planted_problem
from scenarios import NONPORTABLE_METHODS, SCENARIOS, X, assert_same_as_in_memory
from threadpoolctl import threadpool_limits

import ranksplit as rs
from ranksplit._utils.arrays import to_host
from ranksplit.backends import device, gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning")
HAS_CUDA = torch.cuda.is_available()
# Arrays on this device cannot be combined with NumPy arrays, like those on a GPU.
SEPARATE_DEVICE = strict.Device("device1")
CONVERTERS = {
    "strict": lambda x: strict.asarray(x, device=SEPARATE_DEVICE),
    "torch": lambda x: torch.asarray(x, copy=True),
    "torch-cuda": lambda x: torch.asarray(x, device="cuda"),
    "cupy": lambda x: importlib.import_module("cupy").asarray(x),
}
AVAILABLE_LIBRARIES = (
    ["strict", "torch"]
    + HAS_CUDA * ["torch-cuda"]
    + HAS_CUDA * bool(importlib.util.find_spec("cupy")) * ["cupy"]
)


@pytest.fixture(autouse=True)
def one_thread():
    """On arrays this small, torch's threads only add synchronization overhead."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def fake_gpu(monkeypatch):
    """Treat every non-NumPy array as a GPU array, with `free_bytes` of device memory."""

    class FakeGpuBackend(gpu.TorchBackend):
        free_bytes = 2e8

        def __init__(self, template):
            super().__init__(template)
            self.block_size = 10_000

        def get_free_memory(self):
            return self.free_bytes

    def create_backend_for_array(values):
        if isinstance(values, torch.Tensor):
            return FakeGpuBackend(values)
        backend = device.DeviceBackend(values)
        backend.block_size = 10_000
        return backend

    monkeypatch.setattr(gpu, "is_on_gpu", lambda values: not isinstance(values, np.ndarray))
    monkeypatch.setattr(gpu, "create_backend_for_array", create_backend_for_array)
    monkeypatch.setattr(gpu, "create_backend", lambda name: FakeGpuBackend(torch.zeros(1)))
    return FakeGpuBackend


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("library", AVAILABLE_LIBRARIES)
def test_arrays_stay_on_their_device(library, name, request):
    if library in ("strict", "torch"):
        request.getfixturevalue("fake_gpu")
    convert = CONVERTERS[library]
    template = convert(np.zeros(1))

    def download_array(array):
        assert (type(array), array.device) == (type(template), template.device)
        return to_host(array)

    assert_same_as_in_memory(
        name, lambda x, *a, **k: rs.decompose(convert(x), *a, **k), download_array
    )


@pytest.mark.parametrize("library", AVAILABLE_LIBRARIES)
def test_results_use_the_input_library(library, monkeypatch, request, tmp_path):
    convert = strict.asarray if library == "strict" else CONVERTERS[library]
    if library in ("strict", "torch"):
        backend = request.getfixturevalue("fake_gpu")
        monkeypatch.setattr(gpu, "create_backend_for_array", lambda _: backend(torch.zeros(1)))
    result = rs.decompose(data := convert(X))
    factors = result.factors
    arrays = result.low_rank, result.scores, factors.left, factors.values, factors.right
    assert set(map(type, arrays)) == {type(data)}
    result.save(tmp_path / "a.npz")
    np.testing.assert_array_equal(rs.load(tmp_path / "a.npz").scores, to_host(result.scores))
    assert result.plot().axes


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(
    "mode", ["fused"] + ["CuPy without torch"] * ("cupy" in AVAILABLE_LIBRARIES)
)
def test_step_execution_modes_match_memory_storage(mode, name, monkeypatch, request):
    if mode == "fused":
        monkeypatch.setattr(gpu, "COMPILE_THRESHOLD_ENTRIES", 0)
        convert = CONVERTERS["torch-cuda" if HAS_CUDA else "torch"]
        if HAS_CUDA:
            gpu.compile_step.cache_clear()
        else:  # trace the steps, but skip code generation, which needs a C++ compiler
            request.getfixturevalue("fake_gpu")
            monkeypatch.setattr(gpu, "_has_compiler", lambda: True)
            monkeypatch.setattr(gpu, "compile_step", partial(gpu.compile_step, backend="eager"))
    else:
        monkeypatch.setattr(gpu, "find_gpu_library", lambda _: None)
        convert = CONVERTERS["cupy"]
    assert_same_as_in_memory(name, lambda x, *a, **k: rs.decompose(convert(x), *a, **k), to_host)


@pytest.mark.parametrize("name", ["auto", "ealm", "frames", "missing wide", "uneven noise"])
@pytest.mark.parametrize("residency", ["fits", "streams", "from disk"])
def test_host_data_is_moved_or_streamed(residency, name, request, monkeypatch):
    backend = gpu.TorchBackend if HAS_CUDA else request.getfixturevalue("fake_gpu")
    if residency != "fits":
        monkeypatch.setattr(backend, "get_free_memory", lambda self: 1e5)
    limit = {"memory_limit": "900kB"} if residency == "from disk" else {}
    assert_same_as_in_memory(name, lambda *a, **k: rs.decompose(*a, **k, **limit, device="cuda"))


@pytest.mark.parametrize("method", ["ialm", "ealm", "gnrpca", "accaltproj"])
def test_pass_synchronizes_once_and_downloads_only_small_matrices(method, fake_gpu, monkeypatch):
    download_sizes, download_counts = [], []

    class DownloadRecorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("numpy", "item", "tolist", "__float__", "__int__", "__bool__"):
                download_sizes.append(args[0].numel())
            return function(*args, **kwargs or {})

    data = torch.asarray(make_planted_problem(20_000, 20, 2, outliers=0.02).X)
    options = {"max_iter": 8, "rank": 2 if method == "accaltproj" else None}
    with DownloadRecorder():
        result = rs.decompose(
            data, method, progress=lambda *_: download_counts.append(len(download_sizes)), **options
        )
        assert result.low_rank.shape == data.shape
    assert set(np.diff(download_counts)) == {1}
    assert max(download_sizes[download_counts[0] :]) < 1000
    assert max(download_sizes) < data.numel() / 10  # the samples for the medians


@pytest.mark.parametrize("method", ["ialm", "gnrpca", "auto"])
def test_step_compiles_once_without_graph_breaks(method, fake_gpu, monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def get_fused_runner(self, step_type, state):
        return gpu.compile_step(step_type, state[0].shape[-1], backend=record_graph, fullgraph=True)

    monkeypatch.setattr(fake_gpu, "get_step_runner", get_fused_runner)
    result = rs.decompose(torch.asarray(X), method)
    assert compute_relative_error(result.low_rank.numpy(), rs.decompose(X, method).low_rank) < 1e-6
    assert result.sparse.any()
    assert 1 < len(graphs) < min(8, result.n_iter)


def test_cpu_tensors_use_the_host_backend(monkeypatch):
    monkeypatch.setattr(device.DeviceBackend, "__init__", None)
    data = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    result = rs.decompose(data)
    assert {type(x) for x in (result.sparse, result.scores, result.factors.left)} == {torch.Tensor}
    torch.testing.assert_close(result.low_rank + result.sparse + result.noise, data.detach())
    assert rs.decompose(data.bfloat16()).low_rank.dtype == torch.float32


def test_out_accepts_tensors(fake_gpu):
    out = torch.zeros(X.shape, dtype=torch.float64)
    rs.decompose(torch.asarray(X), out={"low_rank": out})
    assert compute_relative_error(out.numpy(), rs.decompose(X).low_rank) < 1e-6


@pytest.mark.skipif(HAS_CUDA, reason="needs a machine without a GPU")
def test_unavailable_device_raises():
    with pytest.raises(ValueError, match="no such GPU"):
        rs.decompose(X, device="cuda")
    with pytest.raises(ValueError, match="device must be cpu, cuda"):
        rs.decompose(X, device="tpu")


def test_unsupported_inputs_raise(fake_gpu):
    for method in NONPORTABLE_METHODS:
        with pytest.raises(ValueError, match=f"'{method}' does not run on a GPU"):
            rs.decompose(torch.asarray(X), method)
    with pytest.raises(ValueError, match=r"infinity at \(0, 3\)"):
        rs.decompose(torch.asarray(np.where(np.arange(48) == 3, np.inf, X)))
    fake_gpu.free_bytes = 1e5
    with pytest.raises(MemoryError, match=r"needs 921\.6 kB on its GPU"):
        rs.decompose(torch.asarray(X))
