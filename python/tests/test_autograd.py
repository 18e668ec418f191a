import gk
import pytest
from conftest import library

SOURCE = """
    kernel smooth(u: &[f64; n], gain: f64, out: &mut [f64; n]) for i in 1..n - 1 {
        out[i] = gain * sin(u[i - 1]) * u[i + 1];
    }
    /// Smooths it again and again.
    fn smoothed(u: &[f64], gain: f64, rounds: i64) -> Array<f64> {
        let mut now = copy(u);
        for _ in 0..rounds {
            let mut next = copy(now);
            smooth(now, gain, &mut next);
            now = next;
        }
        now
    }
    fn layer<T: Float>(x: Array<T, 2>, w: Array<T, 2>, scale: T) -> Array<T, 2> { tanh(matmul(x, w)) * scale }
    fn both(x: &[f64], picks: &[i64]) -> (Array<f64>, f64, i64) { (gather(x, picks), dot(x, x), argmax(x)) }
    fn dropout(x: Array<f32>) -> Array<f32> { where(random::<f32>(len(x)) < 0.5, x, 0.0) }
    fn writes(x: Array<f64>) -> f64 { let mut y = x; y[0] = y[0] * y[0]; sum(y) }
    fn text(x: &[f64]) -> str { "no number" }
"""


@pytest.fixture
def torch():
    return library("torch")


def function(name):
    return gk.torch_function(getattr(gk.compile(SOURCE), name))


def test_gradients_agree_with_differences(torch):
    u, gain = torch.randn(9, dtype=torch.float64), torch.tensor(0.7, dtype=torch.float64)
    assert torch.autograd.gradcheck(function("smoothed"), (u.requires_grad_(), gain.requires_grad_(), 3))
    picks = torch.tensor([2, 2, 0])
    assert torch.autograd.gradcheck(function("both"), (u, picks))
    assert "again and again" in function("smoothed").__doc__


def test_it_takes_part_in_a_larger_graph(torch):
    x, w = torch.randn(5, 3), torch.randn(4, 3, requires_grad=True)
    (own,) = torch.autograd.grad(function("layer")(x, w.T * 2, 0.5).sum(), w)
    (peer,) = torch.autograd.grad((torch.tanh(x @ (w.T * 2)) * 0.5).sum(), w)
    torch.testing.assert_close(own, peer)


def test_the_backward_pass_has_the_same_random_numbers(torch):
    dropout, x = function("dropout"), torch.ones(200, requires_grad=True)
    first, second = dropout(x), dropout(x)
    first.sum().backward()
    assert torch.equal(x.grad, first)
    assert not torch.equal(first, second) and not torch.equal(dropout(x), second)


def test_what_cannot_be_differentiated_is_refused(torch):
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    with pytest.raises(gk.Error, match="may not write"):
        function("writes")(x * 2).backward()
    with pytest.raises(gk.Error, match="must give an array"):
        function("text")(x)
    with pytest.raises(gk.Error, match="function of a module"):
        gk.torch_function(abs)
