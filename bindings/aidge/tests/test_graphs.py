"""Which nodes move, and how they behave among stock ones."""

import aidge_core as aidge
import numpy as np
import oplane_aidge
import pytest
from graphs import Graph, assert_close, assert_matches_stock, feed, random, seed_gradient, single

SCHEDULERS = [aidge.SequentialScheduler, aidge.ParallelScheduler]


def conv(x, weights, bias):
    node = aidge.Conv2D(3, 4, [3, 3])
    for parent in filter(None, node.get_parents()):
        parent.remove_child(node)
    return feed(node, x, weights, bias)


def mixed(x, weights, bias, gain):
    padded = feed(aidge.Pad([1, 1, 1, 1], mode="reflect"), x)
    features = feed(aidge.ReLU(), conv(padded, weights, bias))
    joined = feed(aidge.Concat(2, 1), x, features)
    gated = feed(aidge.Mul(), joined, feed(aidge.Sigmoid(), gain))
    pooled = feed(aidge.MaxPooling2D([2, 2], stride_dims=[2, 2]), feed(aidge.Add(), gated, joined))
    return feed(aidge.Transpose([0, 2, 3, 1]), pooled)


MIXED_INPUTS = random(2, 3, 8, 8), random(4, 3, 3, 3), random(4), random(7, 1, 1)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_mixed_graph_gives_the_stock_outputs_and_gradients(scheduler):
    stock = Graph(mixed, *MIXED_INPUTS).on_stock()
    own = Graph(mixed, *MIXED_INPUTS, scheduler=scheduler).on_stock().accelerated()
    assert_close(own.forward(), stock.forward())
    assert_close(own.backward(), stock.backward())
    types = ["Add", "Concat", "MaxPooling2D", "Mul", "Pad", "ReLU", "Sigmoid", "Transpose"]
    assert sorted(node.type() for node in own.moved) == types
    for node in own.view.get_nodes():
        assert (node.get_operator().backend() == "oplane") == (node in own.moved)
    assert (own.plans_made(), own.stock_runs()) == (16, 0)


def test_compiling_for_oplane_keeps_the_nodes_there():
    stock = Graph(mixed, *MIXED_INPUTS).on_stock()
    own = Graph(mixed, *MIXED_INPUTS).on_stock().accelerated()
    own.view.compile("oplane", aidge.dtype.float32)
    assert {node.get_operator().backend() for node in own.moved} == {"oplane"}
    assert_close(own.forward(), stock.forward())
    assert_close(own.backward(), stock.backward())
    assert (own.plans_made(), own.stock_runs()) == (16, 0)


def test_parallel_branches_add_to_one_gradient():
    def build(x):
        branches = [feed(aidge.Transpose([1, 0]), x) for _ in range(8)]
        return feed(aidge.Concat(8, 0), *branches)

    own = Graph(build, random(256, 256), scheduler=aidge.ParallelScheduler).accelerated()
    seed = seed_gradient(*own.forward())
    assert_close(own.backward(), [seed.reshape(8, 256, 256).sum(0).T])


def test_plans_are_kept_until_a_shape_or_an_attribute_changes():
    own = Graph(single(lambda: aidge.Transpose([1, 0])), random(2, 3)).accelerated()
    for x, plans in [(random(2, 3), 1), (random(2, 3, seed=1), 1), (random(4, 4), 2)]:
        own.set_input(x)
        assert_close(own.forward(), [x.T], 0)
        assert own.plans_made() == plans
    own.op.attr.output_dims_order = [0, 1]
    assert_close(own.forward(), [x], 0)


def test_gradients_follow_a_change_of_shape():
    def build(x):
        return feed(aidge.Transpose([1, 0]), feed(aidge.Pad([1, 1]), x))

    own = Graph(build, random(2, 3)).accelerated()
    own.forward()
    own.backward()
    own.set_input(random(5, 6))
    seed = seed_gradient(*own.forward())
    assert_close(own.backward(), [seed.T[:, 1:-1]], 0)


def test_no_tensor_is_copied():
    own = Graph(single(aidge.Mul), random(8), random(8)).accelerated()
    own.forward()
    x, y = np.asarray(own.input()), np.asarray(own.op.get_output(0))
    x[:] = 0
    own.forward()
    assert not y.any()
    assert own.op.get_output(0).backend == "cpu"


def test_a_graph_that_has_run_can_move_and_be_cloned():
    build = single(lambda: aidge.PaddedAvgPooling2D([3, 3], padding_dims=[1, 1, 1, 1]))
    own = Graph(build, random(1, 2, 5, 5)).on_stock()
    expected = own.forward()
    assert_close(own.accelerated().forward(), expected)
    assert own.plans_made() == 2
    assert oplane_aidge.accelerate(own.view) == own.moved
    clone = own.view.clone()
    del own
    assert_close([np.array(y) for y in aidge.SequentialScheduler(clone).forward()], expected)


def test_a_graph_can_move_before_it_has_inputs():
    pool = aidge.PaddedAvgPooling2D([1, 1], padding_dims=[0, 1, 0, 1])
    view = aidge.sequential([pool, aidge.ReLU(), aidge.Identity(), aidge.Transpose()])
    moved = [node.type() for node in oplane_aidge.accelerate(view)]
    assert moved == ["Pad", "AvgPooling2D", "ReLU", "Transpose"]
    x = random(1, 1, 2, 3)
    (y,) = aidge.SequentialScheduler(view).forward(data=[aidge.Tensor(x)])
    assert_close([np.array(y)], [np.pad(x, [(0, 0)] * 3 + [(1, 1)]).clip(0).T], 0)


def test_the_pad_inside_a_padded_convolution_moves():
    def build(x):
        node = feed(aidge.PaddedConv2D(3, 4, [3, 3], padding_dims=[1, 1, 1, 1]), x)
        for index, values in [(1, random(4, 3, 3, 3)), (2, random(4))]:
            node.get_parent(index).get_operator().set_output(0, aidge.Tensor(values))
        return node

    own = assert_matches_stock(build, random(1, 3, 6, 6))
    assert [node.type() for node in own.moved] == ["Pad"]


def ceil_pool():
    return aidge.AvgPooling1D([1], stride_dims=[2], ceil_mode=True)


@pytest.mark.parametrize(
    ("make", "x", "reason"),
    [
        (ceil_pool, random(1, 1, 4), "ceil mode"),
        (
            lambda: aidge.AvgPooling1D([2], rounding_mode="up"),
            random(1, 1, 4, dtype=np.int32),
            "rounding mode",
        ),
        (lambda: aidge.Concat(1, 0), random(4, dtype=np.complex64), "complex64"),
        (aidge.Atan, random(4), "does not have this operator"),
        (aidge.Round, random(4), "half to even"),
        (lambda: aidge.Max(1), random(4), "two inputs"),
    ],
)
def test_what_oplane_cannot_honour_stays_on_the_stock_backend(make, x, reason):
    own = Graph(single(make), x).on_stock().accelerated()
    assert own.moved == []
    assert reason in oplane_aidge.refusal(own.last)
    assert_close(own.forward(), Graph(single(make), x).on_stock().forward(), 0)


def test_a_cast_to_integers_moves():
    build, x = single(lambda: aidge.Cast(aidge.dtype.int32)), 100 * random(40)
    own = Graph(build, x).on_stock().accelerated()
    assert own.moved
    assert_close(own.forward(), Graph(build, x).on_stock().forward(), 0)


def test_a_moved_node_falls_back_when_a_new_shape_is_unsupported():
    own = Graph(single(ceil_pool), random(1, 1, 5)).accelerated()
    own.set_input(random(1, 1, 4))
    assert_close(own.forward(), Graph(single(ceil_pool), random(1, 1, 4)).on_stock().forward(), 0)
    assert own.stock_runs() == 1
    assert oplane_aidge.accelerate(own.view) == []
    assert own.op.backend() == "cpu"


def test_errors_become_exceptions():
    own = Graph(single(aidge.Mul), random(4), random(4)).accelerated()
    own.op.get_output(0).resize([5])
    with pytest.raises(RuntimeError, match=r"Mul on oplane: .*shape \[5\], expected \[4\]"):
        own.op.forward()
    with pytest.raises(TypeError, match="GraphView, found Node"):
        oplane_aidge.accelerate(own.last)


@pytest.mark.parametrize(
    ("make", "inputs", "protected"),
    [
        (lambda: aidge.Pad([1, 1, 1, 1]), 1, 1056),
        (aidge.Mul, 2, 0),
        (lambda: aidge.Transpose([0, 1, 3, 2]), 1, 8192),
        (lambda: aidge.AvgPooling2D([2, 2]), 1, 8192),
    ],
)
def test_a_moved_node_keeps_its_producer_consumer_model(make, inputs, protected):
    op = Graph(single(make), *[random(1, 8, 32, 32)] * inputs).on_stock().accelerated().op
    assert op.backend() == "oplane"
    assert op.get_nb_required_protected(0).data == protected
    assert op.get_nb_required_data(0).data == 8192


@pytest.mark.parametrize(
    ("make", "inputs"),
    [(lambda: aidge.Pad([1, 1, 1, 1]), 1), (aidge.Mul, 2), (lambda: aidge.MaxPooling2D([2, 2]), 1)],
)
def test_a_moved_node_lists_its_dtype_pairs(make, inputs):
    own = Graph(single(make), *[random(1, 2, 4, 4)] * inputs).on_stock().accelerated()
    impl, dtype = own.op.get_impl(), aidge.dtype
    pairs = {
        (spec.inputs[0].type, spec.outputs[0].type) for spec in impl.get_available_impl_specs()
    }
    assert {(dtype.float16, dtype.float16), (dtype.uint8, dtype.float32)} <= pairs
    assert (dtype.float32, dtype.int32) not in pairs
    assert ((dtype.boolean, dtype.boolean) in pairs) == (own.last.type() == "Pad")
    assert impl.get_best_match(impl.get_required_spec()).inputs[0].type == dtype.float32
