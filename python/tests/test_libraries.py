"""PyTorch, CuPy and JAX."""

import gk
import numpy as np
import pytest
from conftest import SOURCE, library, need_gpu


@pytest.fixture
def module():
    return gk.compile(SOURCE)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need_gpu()
    return request.param


def test_tensors_are_used_where_they_lie(module, device):
    torch = library("torch")
    x, y = torch.arange(12.0, device=device).reshape(3, 4), torch.zeros(4, 6, device=device)
    module.add(torch.nn.Parameter(x).T, y[:, ::2])
    assert torch.equal(y[:, ::2], x.T) and not y[:, 1::2].any()
    assert torch.from_dlpack(module.same(x)).data_ptr() == x.data_ptr()
    assert torch.equal(torch.from_dlpack(module.flip(x)), x.flip(0, 1))
    for dtype in (torch.bfloat16, torch.float16, torch.complex64, torch.bool, torch.int8):
        assert torch.equal(torch.from_dlpack(module.copied(x.to(dtype))), x.to(dtype))
    assert module.total(x[:0]) == 0
    module.saxpy(x[0, 2], x[0], y[0, :4])
    for wrong, words in [(x[0, :1].expand(4), "read-only"), (x[0].to_sparse(), ""), (x[0].to("meta"), "")]:
        with pytest.raises(gk.Error, match=f"`y` of `saxpy`.*{words}"):
            module.saxpy(1, x[1], wrong)
    with pytest.raises(gk.Error, match="resolve_conj"):
        module.total((x * 1j).conj())


def test_a_fault_leaves_the_library_usable(module, device):
    torch = library("torch")
    x = torch.zeros(4, device=device)
    with pytest.raises(gk.Error, match="out of range"):
        module.poke(x, 4)
        gk.sync()
    assert module.total(x + 1) == 4


def test_jax_arrays_are_read_only(module, device):
    jax = library("jax")
    x = jax.device_put(np.arange(4, dtype=np.float32), jax.devices(device)[0])
    assert module.total(x * 2) == 12 and module.total(x.astype("bfloat16")) == 6
    assert jax.numpy.from_dlpack(module.copied(x)).tolist() == [0, 1, 2, 3]
    with pytest.raises(gk.Error, match="`y` of `saxpy`.*read-only"):
        module.saxpy(1, x + 1, x)


def test_arrays_on_two_devices(module):
    need_gpu()
    with pytest.raises(gk.Error, match="`y` of `saxpy`.*cuda:0"):
        module.saxpy(1, np.ones(2, np.float32), library("torch").ones(2, device="cuda"))


def test_calls_are_in_order_on_a_side_stream_of_torch(module):
    need_gpu()
    torch = library("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.zeros(1 << 24, device="cuda")
        for _ in range(20):
            torch.cuda._sleep(2_000_000)
            module.saxpy(2, torch.ones_like(y), y)
            y -= 1
        assert (y == 20).all()


def test_calls_are_in_order_on_a_side_stream_of_cupy(module):
    need_gpu()
    cupy = library("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.zeros(1 << 24, "f4")
        for _ in range(20):
            module.saxpy(2, cupy.ones_like(y), y)
            y -= 1
        assert (cupy.from_dlpack(module.copied(y)) == 20).all()


def test_calls_are_captured_in_a_graph(module):
    need_gpu()
    torch = library("torch")
    x, y, z = torch.ones(3, 1000, device="cuda")

    def step():
        module.saxpy(2, x, y)
        module.twice(y, z)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for _ in range(3):
        module.copied(x)
        graph.replay()
    assert (y == 9).all() and (z == 18).all()
