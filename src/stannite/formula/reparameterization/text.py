"""The Stan text of the change of variables, and the data with which it changes nothing but the scales.

For a term's standardized effects `z`, the `ratio` is its spread over the `usual` one, and `effect = ratio * z` is
what the likelihood sees. Near its mode the log likelihood is `pull * effect - info * effect^2 / 2`. So given the
ratio, `z` has the precision `1 + ratio^2 * info`, and the mean `ratio * pull` over that.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from stannite.formula.components import Datum
from stannite.formula.reparameterization.sparse_roots import inverse_root
from stannite.formula.reparameterization.structure import Parameter, Structure, Term
from stannite.formula.stan.latents import JointPrior
from stannite.formula.stan.text import Code, block, commented, declared_names

SHARED: Final = "shared_coefficients"
FACTOR_FUNCTION: Final = "precision_factor"
_JACOBIAN: Final = "log_jacobian"
# Early warm-up can fling an sd to 1e40, where a factor would be noise. So this stops growing far beyond any posterior.
_PRECISION: Final = "add_diag(seen * inv(1 + 1e-10 * trace(seen)), 1)"
_FACTOR: Final = f"""
// the lower triangle C for which C' * C = I + ratio' * info * ratio, up to a size at which digits would be lost
matrix {FACTOR_FUNCTION}(matrix ratio, matrix info) {{
  int K = rows(ratio);
  matrix[K, K] seen = quad_form(info, ratio);
  matrix[K, K] P = {_PRECISION};
  matrix[K, K] C = rep_matrix(0, K, K);
  for (done in 0:(K - 1)) {{
    int k = K - done;
    C[k, k] = sqrt(P[k, k]);
    for (i in 1:(k - 1)) {{
      C[k, i] = P[k, i] / C[k, k];
      for (j in 1:i) P[i, j] -= C[k, i] * C[k, j];
    }}
  }}
  return C;
}}
"""


def named(stem: str, *parts: Term | Parameter | str) -> str:
    """As in `info_z_1`, or for a term and its parent, `parent_z_2_z_1`."""
    return "_".join([stem, *(part if isinstance(part, str) else part.variable for part in parts)])


def _scope(term: Term, lines: Sequence[str]) -> list[str]:
    """A block whose local variables are named after the term, so that they hide none of the user's."""
    local = re.compile(rf"\b({'|'.join(['j', *declared_names(lines, depth=1)])})\b")
    return block("", [local.sub(lambda found: named(found[0], term), line) for line in lines])


class Text:
    """`scale_lines` must precede whatever the spreads read, and `code.transformed_parameters` follow it.

    `last_lines` compute predictors, so they come after all the plain transformed parameters.
    """

    def __init__(
        self, structure: Structure, types: Mapping[str, str], computing: Callable[[str], list[str]]
    ) -> None:
        """`types` has the Stan type of each parameter, and `computing` gives the lines of a predictor."""
        self._structure, self._types, self._computing = structure, types, computing
        self.data: list[Datum] = []
        self.code = Code(model=[f"target += {_JACOBIAN};"])
        self.scale_lines = [f"real {_JACOBIAN} = 0;"]
        for scale in structure.scales:
            self.scale_lines += self._scale(scale)
        self._filled: list[str] = []
        self.last_lines: list[str] = []
        lines = self.code.transformed_parameters
        sizes = [*map(_size, structure.small), *(shift.size_text for shift in structure.shifts)]
        self._shared_size = " + ".join(sizes) or "0"
        lines.append(f"vector[{self._shared_size}] {SHARED};")
        for term in structure.small:
            lines += self._term(term)
            lines.append(self._share(_size(term), f"to_vector({named('effect', term)})"))
        for shift in structure.shifts:
            lines += self._shift(shift)
        for term in structure.large:
            (self.last_lines if term.latent.location else lines).extend(self._term(term))

    def _datum(self, name: str, stan_type: str, value: Any) -> str:
        self.data.append(Datum(name, stan_type, value))
        return name

    def _raw(self, owner: Term | Parameter, stan_type: str) -> str:
        self.code.parameters.append(f"{stan_type} {named('raw', owner)};")
        return named("raw", owner)

    def _share(self, size: str, value: str) -> str:
        first = " + ".join([*self._filled, "1"])
        self._filled.append(size)
        return f"{SHARED}[{first}:{' + '.join(self._filled)}] = {value};"

    def _scale(self, scale: Parameter) -> list[str]:
        """An sd is linear in its parameter where the data can hardly tell it from 0, and exponential far from there."""
        vector, ones = f"vector[{scale.size_text}]", np.ones(scale.size)
        unit, rate, gain = (
            self._datum(named(stem, scale), vector, ones) for stem in ("unit", "rate", "gain")
        )
        raw = (
            f"{self._datum(named('center', scale), vector, 0 * ones)} + {gain} .* {self._raw(scale, vector)}"
        )
        value = f"{unit} .* sinh({(angle := f'{rate} .* log1p_exp({raw})')})"
        is_real = scale.stan_type.startswith("real")
        return [
            f"real {scale.variable} = ({value})[1];" if is_real else f"{vector} {scale.variable} = {value};",
            f"{_JACOBIAN} += sum(log({unit} .* {rate} .* {gain} .* cosh({angle})) + log_inv_logit({raw}));",
        ]

    def _shift(self, shift: Parameter) -> list[str]:
        """Each coefficient follows the shared ones before it, so the determinant is 1."""
        value = raw = self._raw(shift, shift.stan_type)
        is_one = shift.is_ordered or shift.stan_type == "real"
        is_first = is_one and not self._filled
        lines = [
            self._share(
                shift.size_text, f"[mean({raw})]'" if shift.is_ordered else f"[{raw}]'" if is_one else raw
            )
        ]
        if not is_first:
            size, rows = " + ".join(self._filled), () if is_one else (shift.size,)
            count = self._structure.end_of(shift)
            own = self._datum(
                named("start", shift), "real" if is_one else shift.stan_type, np.zeros(rows)[()]
            )
            stan_type = f"row_vector[{size}]" if is_one else f"matrix[{shift.size_text}, {size}]"
            follows = self._datum(named("follows", shift), stan_type, np.zeros((*rows, count)))
            value += f" + {own} + {follows} * head({SHARED}, {size})"
        return [*lines, f"{shift.stan_type.replace('ordered', 'vector')} {shift.variable} = {value};"]

    def _term(self, term: Term) -> list[str]:
        latent, table = term.latent, _table(term)
        ratio, standard = named("ratio", term), named("standard", term)
        raw = self._raw(term, table)
        solved = self._of_one_column(term, raw) if latent.width == 1 else self._of_columns(term, raw)
        effect = {"real": f"{ratio} * {standard}", "vector": f"{ratio} .* {standard}"}.get(
            latent.spread_type, f"{standard} * {ratio}'"
        )
        if latent.spread_type == "mixing":
            effect = f"{self._basis(term, 'inverse_usual')} * ({named('spread', term)} * {standard})"
        if latent.is_scaled:
            solved.append(f"{_JACOBIAN} += ({latent.levels_text}) * log({named('spread', term)});")
        own_type, value = self._types[latent.variable], standard + "'" * latent.is_transposed
        value = f"{named('spread', term)} * {value}" if latent.is_scaled else value
        if latent.width == 1 and own_type.startswith("matrix"):
            value = f"to_matrix({standard}, {own_type.removeprefix('matrix[')[:-1]})"
        located: list[str] = []
        if latent.location:
            predictor, rows, _ = latent.location
            index = self._datum(named("rows", term), f"array[{latent.levels_text}] int", rows + 1)
            value, location = f"{named('location', term)} + {value}", named("location", term)
            located = [
                f"{table} {location};",
                *block("", [*self._computing(predictor), f"{location} = {predictor}[{index}];"]),
            ]
        return [
            *located,
            *self._ratio(term),
            f"{table} {standard};",
            *_scope(term, [f"{table} pull = {self._pull(term)};", *self._parents(term), *solved]),
            f"{table} {named('effect', term)} = {effect};",
            commented(f"{own_type} {latent.variable} = {value};", "as in the plain program"),
            *(latent.location.readers if latent.location else ()),
        ]

    def _ratio(self, term: Term) -> list[str]:
        latent, spread, usual = term.latent, named("spread", term), named("usual", term)
        if latent.spread_type == "mixing":
            return [f"matrix[{latent.levels_text}, {latent.levels_text}] {spread} = {latent.spread};"]
        if latent.spread_type == "matrix":
            stan_type = _square(term)
            value = f"{self._datum(named('inverse', usual), stan_type, np.eye(latent.width))} * {spread}"
        elif latent.spread_type == "vector":
            # A spectrum underflows where the likelihood no longer sees it.
            stan_type, least = _table(term), self._datum(named("least", term), "real", 1e-6)
            value = f"({spread} + {least}) ./ {self._datum(usual, stan_type, np.ones(latent.levels))}"
        else:
            stan_type, value = "real", f"{spread} / {self._datum(usual, 'real', 1.0)}"
        return [f"{stan_type} {spread} = {latent.spread};", f"{stan_type} {named('ratio', term)} = {value};"]

    def _pull(self, term: Term) -> str:
        latent, structure = term.latent, self._structure
        own = self._datum(named("own_pull", term), _table(term), np.zeros(_shape(term)))
        if not self._filled:
            return own
        size, source, count = self._shared_size, SHARED, structure.shared_count
        if term.is_small:
            size = " + ".join(self._filled)
            source = f"head({SHARED}, {size})"
            count = sum(one.latent.size for one in structure.small[: len(self._filled)])
        parts = [own]
        if term.rank and term.has_one_information and latent.width > 1:
            stan_type, zeros = f"matrix[{latent.width}, {size}]", np.zeros((latent.width, count))
            common = self._datum(named("common", term), stan_type, zeros)
            parts.append(f"rep_matrix(({common} * {source})', {latent.levels_text})")
        if term.rank:
            rank, zeros = self._datum(named("rank", term), "int", term.rank), np.zeros((term.rank, count))
            source = f"({self._datum(named('summary', term), f'matrix[{rank}, {size}]', zeros)} * {source})"
            size, count = rank, term.rank
        stan_type, zeros = f"matrix[{_size(term)}, {size}]", np.zeros((latent.size, count))
        product = f"{self._datum(named('follows', term), stan_type, zeros)} * {source}"
        parts.append(
            product if latent.width == 1 else f"to_matrix({product}, {latent.levels_text}, {latent.width})"
        )
        return " + ".join(parts)

    def _parents(self, term: Term) -> list[str]:
        latent, lines = term.latent, []
        for parent, levels in term.parents.items():
            index = self._datum(named("parent", term, parent), f"array[{latent.levels_text}] int", levels + 1)
            width = parent.latent.width
            stan_type = f"array[{latent.levels_text}] matrix[{width}, {latent.width}]"
            zeros = np.zeros((latent.levels, width, latent.width))
            weights = self._datum(named("follows", term, parent), stan_type, zeros)
            product = f"{named('effect', parent)}[{index}[j]] * {weights}[j"
            product += ", 1" * (width == 1) if latent.width > 1 else ", 1, 1" if width == 1 else ", :, 1"
            lines.append(f"pull[j] += {product}];")
        return block(f"for (j in 1:{latent.levels_text})", lines)

    def _basis(self, term: Term, stem: str = "basis") -> str:
        levels = term.latent.levels_text
        return self._datum(named(stem, term), f"matrix[{levels}, {levels}]", np.eye(term.latent.levels))

    def _of_one_column(self, term: Term, raw: str) -> list[str]:
        latent, vector = term.latent, _table(term)
        ratio, standard, info = (named(stem, term) for stem in ("ratio", "standard", "info"))
        if latent.prior:
            return self._correlated(term, raw, latent.prior)
        if latent.is_spectrum:
            return self._factored(term, raw)
        self._datum(info, vector, np.zeros(latent.levels))
        if term.is_small and latent.spread_type == "vector":
            prior = f"{self._basis(term, 'squared_basis')} * inv_square({ratio})"
            return [
                f"{vector} shrink = inv_sqrt({info} + {prior});",
                f"{standard} = ({self._basis(term)} * ((pull .* shrink + {raw}) .* shrink)) ./ {ratio};",
                f"{_JACOBIAN} += sum(log(shrink ./ {ratio}));",
            ]
        times = "*" if latent.spread_type == "real" else ".*"
        value = f"({ratio} {times} pull .* shrink + {raw}) .* shrink"
        return [
            f"{vector} shrink = inv_sqrt(1 + square({ratio}) {times} {info});",
            f"{standard} = {f'{self._basis(term)} * ({value})' if term.is_small else value};",
            f"{_JACOBIAN} += sum(log(shrink));",
        ]

    def _correlated(self, term: Term, raw: str, prior: JointPrior) -> list[str]:
        """A fixed sparse root gives the noise the posterior's correlations, and its sum is then drawn in.

        The signal lies in smooth patterns, about which the data tell more than about one level.
        """
        latent, ratio, levels = term.latent, named("ratio", term), term.latent.levels_text
        identity = inverse_root(prior.local, scale=0, ridge=1)
        count = self._datum(named("entries", term), "int", identity.nnz)
        root = [
            self._datum(named("root", term), f"vector[{count}]", identity.data),
            self._datum(named("columns", term), f"array[{count}] int", identity.indices + 1),
            self._datum(named("starts", term), f"array[{levels} + 1] int", identity.indptr + 1),
        ]
        signal, info, volume = (
            self._datum(named(stem, term), "real", 0.0) for stem in ("signal", "info", "volume")
        )
        of_sum = self._datum(named("of_sum", term), _table(term), np.zeros(latent.levels))
        mean = f"{ratio} / (1 + square({ratio}) * {signal}) * pull"
        return [
            f"real shrink = inv_sqrt(1 + square({ratio}) * {info});",
            f"{_table(term)} own = csr_matrix_times_vector({levels}, {levels}, {', '.join(root)}, {raw});",
            f"{named('standard', term)} = {mean} + shrink * (own - {of_sum} * sum(own));",
            f"{_JACOBIAN} += ({levels}) * log(shrink) + {volume};",
        ]

    def _factored(self, term: Term, raw: str) -> list[str]:
        """No fixed basis suits every spectrum, so the precision is factored anew, within the rank of the information.

        It is the square-root update of a Kalman filter (Andrews 1968).
        """
        levels, least = term.latent.levels, least_rank(term)
        rank = self._datum(named("rank", term), "int", least)
        root = self._datum(
            named("root", term), f"matrix[{term.latent.levels_text}, {rank}]", np.zeros((levels, least))
        )
        view = self._datum(
            named("view", term), f"matrix[{rank}, {term.latent.levels_text}]", np.zeros((least, levels))
        )
        is_mixing = term.latent.spread_type == "mixing"
        seen = (
            f"{named('spread', term)}' * {root}"
            if is_mixing
            else f"diag_pre_multiply({named('ratio', term)}, {root})"
        )
        pulled = f"mdivide_left_tri_low(factor, {view} * pull)"
        return [
            f"matrix[{term.latent.levels_text}, {rank}] seen = {seen};",
            f"matrix[{rank}, {rank}] factor = cholesky_decompose(add_diag(crossprod(seen), 1));",
            f"vector[{rank}] own = {pulled} - mdivide_left_tri_low(add_diag(factor, 1), ({raw}' * seen)');",
            f"{named('standard', term)} = {raw} + seen * mdivide_right_tri_low(own', factor)';",
            f"{_JACOBIAN} -= sum(log(diagonal(factor)));",
        ]

    def _factored_once(self, term: Term, raw: str) -> list[str]:
        """For levels that share their information. It is `_FACTOR` in whole-matrix operations."""
        latent, square, width = term.latent, _square(term), term.latent.width
        ratio = named("ratio", term)
        root = self._datum(named("root", term), square, np.zeros((width, width)))
        backward = self._datum(named("backward", term), f"array[{width}] int", np.arange(width, 0, -1))
        inverse = f"mdivide_left_tri_low(factor, identity_matrix({width}))"
        return [
            f"{square} seen = crossprod({root} * {ratio}[:, {backward}]);",
            f"{square} factor = cholesky_decompose({_PRECISION});",
            f"{square} shrink = {inverse}[{backward}, {backward}];",
            f"{named('standard', term)} = (pull * ({ratio} * shrink') + {raw}) * shrink;",
            f"{_JACOBIAN} -= {latent.levels_text} * sum(log(diagonal(factor)));",
        ]

    def _of_columns(self, term: Term, raw: str) -> list[str]:
        latent, square, width = term.latent, _square(term), term.latent.width
        ratio, standard, info = (named(stem, term) for stem in ("ratio", "standard", "info"))
        if term.has_one_information:
            return self._factored_once(term, raw)
        self.code.functions.append(_FACTOR)
        self._datum(info, f"array[{latent.levels_text}] {square}", np.zeros((latent.levels, width, width)))
        solved = "rotated" if term.is_small else standard
        shifted = f"mdivide_right_tri_low(pull[j] * {ratio}, factor) + {raw}[j]"
        level = [
            f"{square} factor = {FACTOR_FUNCTION}({ratio}, {info}[j]);",
            f"{solved}[j] = mdivide_left_tri_low(factor, ({shifted})')';",
            f"{_JACOBIAN} -= sum(log(diagonal(factor)));",
        ]
        loop = block(f"for (j in 1:{latent.levels_text})", level)
        if not term.is_small:
            return loop
        return [f"{_table(term)} rotated;", *loop, f"{standard} = {self._basis(term)} * rotated;"]


def least_rank(term: Term) -> int:
    """A smaller one would be compiled into the code, and each round of tuning would need its own."""
    return min(term.latent.levels, 33)


def _size(term: Term) -> str:
    return term.latent.levels_text + f" * {term.latent.width}" * (term.latent.width > 1)


def _shape(term: Term) -> tuple[int, ...]:
    return (term.latent.levels, term.latent.width)[: 1 + (term.latent.width > 1)]


def _table(term: Term) -> str:
    levels, width = term.latent.levels_text, term.latent.width
    return f"vector[{levels}]" if width == 1 else f"matrix[{levels}, {width}]"


def _square(term: Term) -> str:
    return f"matrix[{term.latent.width}, {term.latent.width}]"
