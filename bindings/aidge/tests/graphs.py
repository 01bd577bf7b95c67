"""Builds small graphs, and runs them on either backend."""

import functools

import aidge_core as aidge
import numpy as np
import oplane_aidge

aidge.Log.set_console_level(aidge.Level.Fatal)


def random(*shape, dtype=np.float32, seed=0):
    """Values away from zero, so that they can be divisors."""
    rng = np.random.default_rng([seed, *shape])
    return np.asarray(rng.uniform(1, 9, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def feed(node, *parents):
    """Connects each parent, a node or a (node, output) pair, to the next input of `node`."""
    for index, parent in enumerate(parents):
        source, output = parent if isinstance(parent, tuple) else (parent, 0)
        source.add_child(node, output, index)
    return node


class Graph:
    """The graph that `build` makes of one Producer per array. `build` returns the last node."""

    def __init__(self, build, *arrays, scheduler=aidge.SequentialScheduler):
        self.sources = [aidge.Producer(aidge.Tensor(array)) for array in arrays]
        self.last = build(*self.sources)
        self.op = self.last.get_operator()
        self.view = aidge.get_connected_graph_view(self.last)
        self.view.forward_dtype()
        self.scheduler_type = scheduler

    @functools.cached_property
    def scheduler(self):
        return self.scheduler_type(self.view)

    def on_stock(self):
        self.view.set_backend("cpu")
        self.view.forward_dims(allow_data_dependency=True)
        return self

    def accelerated(self):
        self.view.forward_dims(allow_data_dependency=True)
        self.moved = oplane_aidge.accelerate(self.view)
        return self

    def input(self, index=0):
        return self.sources[index].get_operator().get_output(0)

    def set_input(self, array, index=0):
        self.sources[index].get_operator().set_output(0, aidge.Tensor(array))

    def forward(self):
        self.scheduler.forward()
        return [np.array(output) for output in self.op.get_outputs()]

    def backward(self):
        """Returns the gradient of each array, given `seed_gradient` at each float output."""
        for index, output in enumerate(self.op.get_outputs()):
            values = np.array(output)
            if values.dtype.kind == "f":
                output.grad = aidge.Tensor(seed_gradient(values, index))
        self.scheduler.backward()
        return [np.array(self.input(index).grad) for index in range(len(self.sources))]

    def plans_made(self):
        return sum(oplane_aidge._native.counters(node.get_operator())[0] for node in self.moved)

    def stock_runs(self):
        return sum(oplane_aidge._native.counters(node.get_operator())[1] for node in self.moved)


def seed_gradient(output, index=0):
    return random(*output.shape, dtype=output.dtype, seed=100 + index)


def single(make):
    """A `build` for the one node that `make` returns."""
    return lambda *sources: feed(make(), *sources)


def assert_close(found, expected, tolerance=1e-5):
    for a, b in zip(found, expected, strict=True):
        if b.dtype.kind == "f":
            scale = tolerance * np.abs(b).max()
            np.testing.assert_allclose(a, b, rtol=0, atol=scale, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def assert_matches_stock(build, *arrays, backward=True, scheduler=aidge.SequentialScheduler):
    stock = Graph(build, *arrays).on_stock()
    own = Graph(build, *arrays, scheduler=scheduler).on_stock().accelerated()
    assert own.moved
    assert_close(own.forward(), stock.forward())
    # The second round adds to the gradients of the first.
    for _ in range(2 if backward else 0):
        assert_close(own.backward(), stock.backward())
    assert own.plans_made() >= len(own.moved)
    assert own.stock_runs() == 0
    return own
