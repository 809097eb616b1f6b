import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinigate.training.splitting import split_by_patient

ROWS = st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0.5, 7, np.nan]), st.booleans()), min_size=1)


def parts(table, seed):
    patients = np.unique(table[:, 0], return_inverse=True)[1]
    return split_by_patient(patients, table[:, 1:2], table[:, 2], seed)


@given(ROWS, st.integers(0, 99))
def test_every_row_is_in_one_part_and_no_patient_is_in_two(rows, seed):
    table = np.array(rows, float)
    split = parts(table, seed)
    assert sorted(np.concatenate(split)) == list(range(len(table)))
    assert sum(len(set(table[part, 0])) for part in split) == len(set(table[:, 0]))


@given(ROWS, st.randoms())
def test_the_order_of_the_file_changes_nothing(rows, random):
    table, shuffled = np.array(rows, float), np.array(random.sample(rows, len(rows)), float)
    for part, shuffled_part in zip(parts(table, 0), parts(shuffled, 0), strict=True):
        np.testing.assert_array_equal(table[part], shuffled[shuffled_part])


@pytest.mark.parametrize("seed", range(3))
def test_each_part_has_its_share_of_rare_events(seed):
    table = np.column_stack([np.arange(2000), np.zeros(2000), np.arange(2000) < 60])
    split = parts(table, seed)
    assert [len(part) for part in split] == [1300, 300, 400]
    assert [table[part, 2].sum() for part in split] == [39, 9, 12]
    assert set(split.test) != set(parts(table, seed + 1).test)
