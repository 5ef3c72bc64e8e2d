"""Complex values in declarations, statements, data and results."""

import json

import numpy as np
import pytest

import stannite as st

ECHO = st.Model(
    code="""
data { complex z; complex_vector[2] v; array[2] tuple(int, complex) t; array[0] complex none; }
generated quantities { complex z_out = z; complex_vector[2] v_out = v; complex t_out = t[2].2; }"""
)
AS_PYTHON = {"z": 1 + 2j, "v": np.array([3, 4j]), "t": [(1, 5), (2, 6 - 1j)], "none": []}


def test_data_come_as_python_numbers_or_as_pairs(tmp_path):
    path = tmp_path / "data.json"
    tuples = [{"1": 1, "2": [5, 0]}, {"1": 2, "2": [6, -1]}]
    path.write_text(json.dumps({"z": [1, "inf"], "v": [[3, 0], [0, 4]], "t": tuples, "none": []}))
    for data, z in ((AS_PYTHON, 1 + 2j), (path, complex(1, np.inf))):
        found = ECHO.bind(data, device="cpu").constrain([])
        assert (found["z_out"], found["v_out"].tolist(), found["t_out"]) == (z, [3, 4j], 6 - 1j)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"z": [1, 2, 3]}, "another structure"), ({"v": [1j]}, "size 2"), ({"z": [1, None]}, "not a number")],
)
def test_malformed_data_are_refused(change, message):
    with pytest.raises(st.DataError, match=message):
        ECHO.bind(AS_PYTHON | change, device="cpu")


def test_statements_and_printing(capsys):
    st.Model(
        code="""
    functions {
      complex turned(complex z, int times) { return times == 0 ? z : turned(z * 1i, times - 1); }
      complex_vector pick(int first, complex_vector v) { if (first) return v[1:1]; return v; }
    }
    transformed data {
      complex z = 2;
      z += 1; z -= 2i; z *= 1i; z /= 2; z = z + 0.5;
      complex_matrix[2, 2] m = [[1, 2i], [3, 4]];
      m[2] += [1, 1]; m[{1}, 1] = [z]';
      complex total = 0;
      for (element in m) total += element;
      tuple(complex, array[2] complex) promoted = (1.5, {1, 2});
      array[2] tuple(int, real) pairs = {(1, 0.5), (2, 1.5)};
      print(z, m, total, promoted, pairs, turned(1 + 2i, 3), pick(z == 1.5 + 1.5i, m[, 2]), z != z, dims(m));
    }"""
    ).bind(device="cpu")
    assert capsys.readouterr().out == (
        "(1.5,1.5)[[(1.5,1.5),(0,2)],[(4,0),(5,0)]](10.5,3.5)((1.5,0),[(1,0),(2,0)])[(1,0.5),(2,1.5)]"
        "(2,-1)[(0,2)]0[2,2]\n"
    )


def test_parameters_are_laid_out_in_pairs_and_fitted(device):
    model = st.Model(
        code="""
    parameters { complex z; array[2] complex_vector[2] v; }
    model {
      target += -norm(z - (1 - 2i)) / 0.02;
      for (each in v) { get_real(each) ~ std_normal(); get_imag(each) ~ normal(3, 1); }
    }"""
    )
    target, point = model.bind(device=device), np.arange(10.0)
    values = target.constrain(point)
    assert (values["z"], values["v"].tolist()) == (1j, [[2 + 3j, 4 + 5j], [6 + 7j, 8 + 9j]])
    assert target.unconstrain(values).tolist() == point.tolist()
    assert target.unconstrain({"z": [0, 1], "v": point[2:].reshape(2, 2, 2)}).tolist() == point.tolist()
    assert target.unconstrain(target.constrain([point, -point])).tolist() == [[*point], [*-point]]
    assert target.log_density_gradient(point)[1] == pytest.approx([100, -300, -2, 0, -4, -2, -6, -4, -8, -6])
    if device == "cpu":
        fit = model.sample(chains=2, seed=1, inits={"z": 1 - 2j}, device=device, progress=False)
        assert fit.stan_variable("z").mean() == pytest.approx(1 - 2j, abs=0.02)
        assert fit.stan_variables()["v"].shape == (2000, 2, 2)
        assert list(fit.summary("z").index) == ["z.real", "z.imag"]
