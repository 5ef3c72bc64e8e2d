import numpy as np
from scipy import stats

from stannite.ir.random import derive, uniform


def test_numbers_are_those_of_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # for the seed 0
    assert [uniform(0, i).value for i in range(3)] == [((word >> 12) + 0.5) / 2**52 for word in published]


def test_neighbouring_keys_give_unrelated_uniform_numbers():
    keys = [derive(0, seed, chain) for seed in range(4) for chain in range(4)]
    numbers = np.array([[uniform(key, i).value for i in range(250)] for key in keys])
    assert len(np.unique(numbers)) == numbers.size
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(numbers) - np.eye(len(keys))).max() < 4 / np.sqrt(250)
