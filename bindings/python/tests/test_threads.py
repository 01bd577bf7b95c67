"""The thread pool, the GIL and `fork`."""

import concurrent.futures
import multiprocessing
import pathlib
import sys
import threading

import numpy as np
import oplane
import pytest
from support import assert_same, random_array

X = random_array(np.random.default_rng(0), (2, 8, 128, 128))


def large_calls():
    return [
        oplane.transpose(X, (0, 2, 3, 1)),
        oplane.avg_pool(X, (3, 3), (2, 2)),
        *oplane.mul_backward(X, X, X[:1, :, :1, :1]),
    ]


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_do_not_change_results(threads):
    expected = large_calls()
    oplane.set_num_threads(threads)
    assert_same(large_calls(), expected)


def test_python_threads_call_while_the_pool_is_replaced():
    def call(index):
        oplane.set_num_threads(1 + index % 3)
        return large_calls()

    expected = large_calls()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for found in pool.map(call, range(8)):
            assert_same(found, expected)


def lets_another_thread_run(call, attempts):
    """With a switch interval of an hour, a waiting thread runs only if `call` releases the GIL."""
    gate, ran, interval = threading.Lock(), [], sys.getswitchinterval()
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    sys.setswitchinterval(3600)
    try:
        thread.start()
        gate.release()
        return any(call() is not None and ran for _ in range(attempts))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_only_large_calls_release_the_gil():
    small = X[0, 0, 0]
    assert lets_another_thread_run(lambda: oplane.mul(X, X), attempts=20_000)
    assert not lets_another_thread_run(lambda: oplane.mul(small, small), attempts=2_000)


def test_long_work_on_few_bytes_releases_the_gil():
    plane, cube, one = X[:1, :1, :64, :64], np.ones((2,) * 6, "u1"), np.ones(1, "u1")
    for call in [
        lambda: oplane.max_pool(plane, (63, 63), pads="same_upper"),
        lambda: oplane.pad(cube, [(1, 1)] * 6, "edge"),
        lambda: oplane.concat([one] * 1000),
    ]:
        assert lets_another_thread_run(call, attempts=20_000)


def work_in_child(expected):
    assert_same(large_calls(), expected)
    oplane.set_num_threads(3)
    assert_same(large_calls(), expected)
    if sys.platform == "linux":
        assert len(list(pathlib.Path("/proc/self/task").iterdir())) == 3


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_mid_call_works():
    oplane.set_num_threads(4)
    expected, done = large_calls(), threading.Event()

    def keep_the_pool_busy():
        while not done.is_set():
            large_calls()

    busy = threading.Thread(target=keep_the_pool_busy)
    busy.start()
    try:
        for _ in range(3):
            child = multiprocessing.get_context("fork").Process(
                target=work_in_child, args=[expected]
            )
            child.start()
            child.join(120)
            child.kill()
            assert child.exitcode == 0
    finally:
        done.set()
        busy.join()
    assert_same(large_calls(), expected)


def test_indices_that_change_during_a_call_do_no_harm():
    indices, grad, table = np.full(200_000, 2), np.ones((200_000, 1)), np.zeros((4, 1))
    done = threading.Event()

    def flip():
        while not done.is_set():
            indices[:90_000] ^= 1

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        for _ in range(30):
            assert not oplane.gather_backward(grad, table, indices)[:2].any()
    finally:
        done.set()
        flipper.join()
