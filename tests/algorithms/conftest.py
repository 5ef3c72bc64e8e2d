from functools import cache

import pytest

import stannite as st


@pytest.fixture(scope="session")
def model():
    """Makes each program once."""
    return cache(lambda code: st.Model(code=code))
