"""Stan text for group effects that are centered as far as the data inform each level.

Given the standard deviation, an effect `r` whose rows have the information `i` has the posterior precision
`1 / sd^2 + i`. The parameter is `z = r * sqrt(1 / sd^2 + i)`, whose posterior scale is then about 1 at any `sd`.
That is the non-centered `r / sd` where `sd` is small, and the centered `r`, but for a constant, where it is large.
The map is exact whatever `i` is.

Early warm-up can fling a centered `sd` to 1e40, where the factor of several effects is noise and a chain never
leaves. So that factor stops growing far beyond any real posterior, and the non-centered form's steep wall returns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum
from stannite.formula.stan.text import Code, block, commented

if TYPE_CHECKING:
    from stannite.formula.terms.groups.blocks import GroupBlock

_STRETCH: Final = """
// the lower triangle C for which C' * C = I + root' * info * root, up to a size at which digits would be lost
matrix effect_stretch(matrix root, matrix info) {
  int K = rows(root);
  matrix[K, K] A = quad_form(info, root);
  matrix[K, K] P = add_diag(A * inv(1 + 1e-9 * trace(A)), 1);
  matrix[K, K] C = rep_matrix(0, K, K);
  for (done in 0:(K - 1)) {
    int k = K - done;
    C[k, k] = sqrt(P[k, k]);
    for (i in 1:(k - 1)) {
      C[k, i] = P[k, i] / C[k, k];
      for (j in 1:i) P[i, j] -= C[k, i] * C[k, j];
    }
  }
  return C;
}
"""
# By Gram and Schmidt, since Cholesky's method on `root * root'` gives noise where a correlation is nearly 1.
_TRIANGLE: Final = """
// the lower triangle F for which F * F' = root * root'
matrix effect_triangle(matrix root) {
  int K = rows(root);
  matrix[K, K] rest = root;
  matrix[K, K] F = rep_matrix(0, K, K);
  for (k in 1:K) {
    F[k, k] = sqrt(dot_self(rest[k]));
    for (i in (k + 1):K) {
      F[i, k] = dot_product(rest[i], rest[k]) / F[k, k];
      rest[i] -= F[i, k] / F[k, k] * rest[k];
    }
  }
  return F;
}
"""
_STEMS: Final = ("z", "info", "stretch", "root", "standard", "log_density_z", "j")


def own_names(number: int) -> set[str]:
    """What the text for a block declares, or gives another meaning."""
    return {"effect_stretch", "effect_triangle", *(f"{stem}_{number}" for stem in _STEMS)}


@dataclass(frozen=True, slots=True, eq=False)
class Centering:
    """`information` has a matrix for each level of the block, and `order` lists its effects, strongest first."""

    block: "GroupBlock"
    information: NDArray[np.float64]
    order: Sequence[int]

    def _names(self, *stems: str) -> list[str]:
        return [f"{stem}_{self.block.number}" for stem in stems]

    @property
    def datum(self) -> Datum:
        grouping, size, (info,) = self.block.grouping, self.block.size, self._names("info")
        about = f"roughly, the information of the data on each level of {grouping.name}"
        if size == 1:
            return Datum(info, f"vector<lower=0>[{grouping.count_name}]", self.information[:, 0, 0], about)
        return Datum(info, f"array[{grouping.count_name}] matrix[{size}, {size}]", self.information, about)

    def code(self, z_type: str) -> Code:
        (z,) = self._names("z")
        declaration = commented(f"{z_type} {z};", "effects, centered as far as the data inform them")
        return Code(parameters=[declaration]) + (self._one() if self.block.size == 1 else self._several())

    def _declared(self, rest: str) -> str:
        return commented(f"{self.block.stan_type} {rest};", f"effects of {self.block.grouping.name}")

    def _one(self) -> Code:
        z, info, stretch, sd, r = self._names("z", "info", "stretch", "sd", "r")
        return Code(
            transformed_parameters=[
                f"{self.block.stan_type} {stretch} = sqrt(1 + square({sd}) * {info});",
                self._declared(f"{r} = {sd} * {z} ./ {stretch}"),
            ],
            model=[f"target += normal_lpdf({z} | 0, {stretch});"],
        )

    def _root(self) -> tuple[str, list[str]]:
        """The expression, and the functions that it calls.

        Each effect is conditioned on those before it. On one whose sd is near 0, that would make a funnel.
        """
        sd, factor = self._names("sd", "L")
        if not self.block.correlated:
            return f"diag_matrix({sd})", []
        functions = []
        if list(self.order) != sorted(self.order):
            there, back = (
                ", ".join(str(place + 1) for place in one) for one in (self.order, np.argsort(self.order))
            )
            if self.block.size > 2:  # the correlation matrix of two effects is the same in either order
                factor, functions = f"effect_triangle({factor}[{{{there}}}])", [_TRIANGLE]
            factor = f"{factor}[{{{back}}}]"
        return f"diag_pre_multiply({sd}, {factor})", functions

    def _several(self) -> Code:
        z, info, stretch, root, standard, log_density, j = self._names(*_STEMS)
        (r,), size, count = self._names("r"), self.block.size, self.block.grouping.count_name
        level = [
            f"matrix[{size}, {size}] {stretch} = effect_stretch({root}, {info}[{j}]);",
            f"vector[{size}] {standard} = mdivide_left_tri_low({stretch}, "
            + (f"{z}[:, {j}]);" if self.block.correlated else f"{z}[{j}]');"),
            f"{r}[{j}] = ({root} * {standard})';",
            f"{log_density} += std_normal_lpdf({standard}) - sum(log(diagonal({stretch})));",
        ]
        value, functions = self._root()
        return Code(
            functions=[_STRETCH, *functions],
            transformed_parameters=[
                commented(f"matrix[{size}, {size}] {root} = {value};", "of the effects' covariance"),
                self._declared(r),
                f"real {log_density} = 0;",
                *block(f"for ({j} in 1:{count})", level),
            ],
            model=[f"target += {log_density};"],
        )
