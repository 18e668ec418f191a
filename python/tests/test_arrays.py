import array
import gc
import weakref

import gk
import numpy as np
import pytest
from conftest import library


class OnlyDlpack:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def random_view(random, whole):
    steps = [slice(None, None, random.choice([1, 2, -1, -2])) for _ in range(2)]
    view = (whole.T if random.random() < 0.5 else whole)[tuple(steps)]
    top, left = random.integers(3, size=2)
    return view[top : top + 3, left : left + 4]


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDlpack, OldDlpack])
def test_any_two_views_of_one_array_add_in_place_or_overlap(module, wrap):
    random, refusals = np.random.default_rng(1), 0
    for _ in range(150):
        whole, state = np.arange(144).reshape(12, 12), random.bit_generator.state
        x, y = random_view(random, whole), random_view(random, whole)
        if np.shares_memory(x, y):
            with pytest.raises(gk.Error, match="overlaps"):
                module.add(wrap(x), wrap(y))
            refusals += 1
            continue
        random.bit_generator.state, expected = state, whole.copy()
        first, second = random_view(random, expected), random_view(random, expected)
        second += first
        module.add(wrap(x), wrap(y))
        assert np.array_equal(whole, expected)
    assert 10 < refusals < 100


def test_an_assignment_sees_its_overlap():
    module, a = gk.compile("fn set(to: &mut [i64], of: &[i64]) { to[..] = of + 0; }"), np.arange(1000)
    module.set(a[1:], a[:-1])
    assert a.tolist() == [0, *range(999)]
    own = module.copy(a)
    module.set(own, np.asarray(own)[::-1])
    assert own.tolist() == a[::-1].tolist()


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(5,), (0,), (2, 0, 3), (1,) * 6])
def test_every_type_comes_back(module, dtype, shape):
    a = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    for result in (module.copied(a), module.copied(OnlyDlpack(a))):
        assert (result.shape, result.dtype) == (shape, a.dtype)
        assert np.array_equal(np.asarray(result), a) and np.array_equal(np.from_dlpack(result), a)


def test_bfloat16(module):
    a = np.array([1.5, 2], library("ml_dtypes").bfloat16)
    assert (module.total(a), np.asarray(module.copied(a)).dtype) == (3.5, a.dtype)


def test_other_buffers(module):
    y = array.array("f", [1, 2])
    module.saxpy(2, memoryview(y.tobytes()).cast("f"), y)
    assert (y.tolist(), module.total(b"\1\2")) == ([3, 6], 3)


def test_last_axes_are_the_parts_of_elements():
    module = gk.compile("""
        struct Rgb { r: u8, g: u8, b: u8 }
        kernel swap(image: &mut [Rgb; h, w]) for y in 0..h, x in 0..w { let p = image[y, x]; image[y, x] = Rgb(p.b, p.g, p.r); }
        fn doubled(points: &[[f32; 3]]) -> Array<[f32; 3]> { map(points, |p| p * 2.0) }
    """)
    image = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    expected = image[..., [2, 1, 0, 3]]
    module.swap(image[..., :3])
    assert np.array_equal(image, expected)
    result = module.doubled(np.ones((2, 3), np.float32))
    assert (result.shape, result.dtype, module.doubled(result).tolist()) == ((2, 3), np.float32, [[4] * 3] * 2)
    for points, words in [(np.ones((2, 4), np.float32), "3 parts"), (np.ones((3, 2), np.float32).T, "no gaps")]:
        with pytest.raises(gk.Error, match=f"`points`.*{words}"):
            module.doubled(points)


def frozen(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (np.ones(4), "expected `f32`, found `f64`"),
        (np.ones((2, 2), np.float32), "rank"),
        (frozen(np.ones(4, np.float32)), "read-only"),
        (OnlyDlpack(frozen(np.ones(4, np.float32))), "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(1, np.float32), (4,), (0,)), "read-only"),
        (np.ones(4, ">f4"), "byte order"),
        (np.zeros(17, np.uint8)[1:].view(np.float32), "multiples of 4"),
        (np.zeros(4, "f4,u1")["f0"], "multiples of 4"),
        (np.zeros(4, object), "no type"),
        (np.zeros(4, "M8[s]"), "no type"),
        (np.zeros((1,) * 7, np.float32), "1 to 6 axes"),
    ],
)
def test_a_wrong_array_names_its_parameter(module, y, words):
    with pytest.raises(gk.Error, match=f"`y` of `saxpy`.*{words}"):
        module.saxpy(1, np.ones(4, np.float32), y)


def test_windows_and_broadcasts_are_read(module):
    a = np.arange(6.0)
    assert module.total(np.lib.stride_tricks.sliding_window_view(a, 3)) == 30
    assert module.total(np.broadcast_to(a, (4, 6))) == 60


def test_read_only_memory_stays_so():
    module = gk.compile(
        "fn same(a: Array<f64>) -> Array<f64> { a } fn clear(a: Array<f64>) { let mut b = a; b[0] = 0.0; }"
    )
    a = frozen(np.ones(2))
    result = module.same(a)
    assert not np.asarray(result).flags.writeable and not np.from_dlpack(result).flags.writeable
    for given in (a, result):
        with pytest.raises(gk.Error, match="lent for reading"):
            module.clear(given)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack, OldDlpack])
def test_an_owner_lives_as_long_as_its_views(module, wrap):
    a = np.arange(4.0)
    alive, result = weakref.ref(a), module.same(wrap(a))
    views = [np.asarray(result), np.from_dlpack(result), result.__dlpack__()]
    views[0][0] = 9
    assert a[0] == views[1][0] == 9
    del a, result
    while views:
        gc.collect()
        assert alive() is not None
        views.pop()
    assert alive() is None


def test_a_result_outlives_its_module_and_goes_to_another(module):
    result = gk.compile("fn f() -> (Array<f32>, Array<f32>) { (ones(3), zeros(3)) }", device="cpu").f()
    gc.collect()
    module.saxpy(2, *result)
    assert list(result[1]) == [2, 2, 2] and result[1][0] == 2


def test_a_borrowed_element(module):
    count = np.zeros((), np.int64)
    gk.compile("kernel k(count: &mut i64) for i in 0..5 { atomic_add(&mut count, 1); }").k(count)
    assert count == 5


def test_dlpack_options(module):
    result = module.same(frozen(np.arange(3.0)))
    assert not np.shares_memory(np.from_dlpack(result, copy=True), np.asarray(result))
    assert np.from_dlpack(module.flip(np.arange(3))).strides == (8,)
    for options in [{"copy": False}, {"stream": 5}, {"dl_device": (10, 0)}]:
        with pytest.raises(BufferError):
            result.__dlpack__(**options)
    used = np.arange(3).__dlpack__()

    class Twice(OldDlpack):
        def __dlpack__(self):
            return used

    assert module.total(Twice(np.arange(3))) == 3
    with pytest.raises(gk.Error, match="no unused capsule"):
        module.total(Twice(np.arange(3)))
