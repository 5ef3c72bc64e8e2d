"""Many draws in one call give what each gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stannite as st


def test_draws_keep_their_order_through_printing_and_growing_memory(device, capsys, monkeypatch):
    code = """
    data { int N; vector[N] x; } parameters { real<lower=0> size; }
    generated quantities {
      vector[N] scaled = size * x;
      real total;
      { vector[size > 50 ? 400000 : 2] ones = rep_vector(1, size > 50 ? 400000 : 2); total = sum(sort_asc(ones)); }
      print(round(size));
    }
    """
    monkeypatch.setattr("stannite.backends.registry.usable_cores", lambda: 3)
    sizes, x = np.arange(1.0, 2001) % 37 + 1, np.linspace(0, 1, 50)
    sizes[[700, 1999]] = 60
    target = st.Model(code=code).bind({"N": len(x), "x": x}, device=device)
    values = target.constrain(target.unconstrain({"size": sizes}))
    assert_allclose(values["scaled"], np.outer(sizes, x))
    assert_allclose(values["total"], np.where(sizes > 50, 400000, 2))
    assert_allclose(np.array(capsys.readouterr().out.split(), float), sizes)


def test_the_first_invalid_draw_is_the_one_reported():
    target = st.Model(code="parameters { real<lower=0> size; }").bind(device="cpu")
    sizes = np.ones(3000)
    sizes[[900, 2500]] = -1, -2
    with pytest.raises(st.DataError, match="is -1,"):
        target.unconstrain({"size": sizes})
