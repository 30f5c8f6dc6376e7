import numpy as np
import pytest

import refimpl
from samebits.language.sampling import Sampling, generator_state, sample
from samebits.runtime.pool import Pool
from samebits.runtime.recorder import Recorder
from samebits.runtime.targets import target_of


def sampled(logits, seeds, start=0, **settings):
    """One token for each row. Each seed takes an equal share of the rows, at positions from `start` on."""
    ops, target = refimpl.backend, target_of(refimpl.backend)
    recorder, tokens = Recorder(target), ops.zeros((len(logits), 1), "i32")
    given = np.float32(logits), np.int64(list(map(generator_state, seeds))), np.int32([start] * len(seeds))
    rows, states, starts = (recorder.value(ops.tensor(each)) for each in given)
    recorder.store(sample(recorder, rows, Sampling(**settings), states, starts)[0], tokens)
    recorder.executable(Pool(target)).run({})
    return tokens.raw()


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 1}, [1, 4, 0, 2, 1, 2]),
        ({"temperature": 0.5}, [1, 16, 0, 4, 1, 4]),
        ({"temperature": 1, "top_k": 2}, [0, 4, 0, 2, 0, 0]),
        ({"temperature": 1, "top_k": 100}, [1, 4, 0, 2, 1, 2]),
        ({"temperature": 1, "top_p": 0.85}, [1, 4, 0, 2, 0, 2]),
        ({"temperature": 1, "top_k": 3, "top_p": 0.7}, [0, 4, 0, 2, 0, 0]),
        ({"temperature": 0.5, "top_p": 0.6}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1e-44}, [0, 1, 0, 0, 0, 0]),
    ],
    ids=str,
)
def test_tokens_come_as_often_as_they_should(settings, weights):
    logits = np.tile(np.log([1, 4, 1e-30, 2, 1, 2]), (10_000, 1))
    shares = np.bincount(sampled(logits, range(100), **settings), minlength=6) / len(logits)
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.015)
    assert (shares > 0).tolist() == [weight > 0 for weight in weights]


def test_equal_logits_go_to_the_lower_id():
    assert sampled([[0, 7, 7]], [0]).tolist() == sampled([[0, 7, 7]], [0], temperature=1, top_k=1).tolist() == [1]


@pytest.mark.parametrize("seed", [0, 1234567, 2**64 - 1])
def test_the_draws_are_splitmix64(seed):
    def output(state, n):
        z = (state + n * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    assert output(1234567, 1) == 6457827717110365317
    expected = [output(output(seed, 1), position + 1) % 2**63 % (5000 << 32) >> 32 for position in range(8, 28)]
    assert sampled(np.zeros((20, 5000)), [seed], start=7, temperature=1).tolist() == expected
