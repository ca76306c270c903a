import numpy as np
from tinygrad import Device, Tensor, TinyJit


def test_a_network_is_replayed_as_a_graph():
    assert Device.DEFAULT == "CUDA"
    random = np.random.default_rng(1)
    first, second = random.normal(size=(2, 8, 8)).astype(np.float32)
    weights = Tensor(first).realize(), Tensor(second).realize()
    network = TinyJit(lambda x: ((x @ weights[0]).relu() @ weights[1]).realize())
    for x in random.normal(size=(4, 2, 8)).astype(np.float32):
        result = network(Tensor(x).realize()).numpy()
        np.testing.assert_allclose(result, np.maximum(x @ first, 0) @ second, atol=1e-4)


def test_half_floats():
    assert (Tensor([1.5, -2.0], dtype="half") * 3).numpy().tolist() == [4.5, -6]
