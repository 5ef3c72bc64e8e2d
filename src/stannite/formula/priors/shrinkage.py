"""Priors that share out one amount of variance among the coefficients of a predictor.

The regularized horseshoe is that of Piironen and Vehtari (2017), and R2D2 that of Zhang and others (2022).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stannite.formula.priors.distributions import SHRINKAGE_OPTIONS, Distribution
from stannite.formula.stan.outputs import Output, scalars
from stannite.formula.stan.text import Code, Scope, commented
from stannite.support.errors import FormulaError


@dataclass(frozen=True, slots=True)
class Shrunken:
    """A Stan variable whose elements each take one of the scales. `size` is their `count` as Stan text."""

    name: str
    size: str
    count: int
    class_: str
    distribution: Distribution

    @property
    def is_scale(self) -> bool:
        return self.class_.startswith("sd")

    @property
    def options(self) -> dict[str, str]:
        return dict(zip(SHRINKAGE_OPTIONS[self.distribution.name], self.distribution.arguments, strict=True))


def scales_of(part: Shrunken, earlier: Sequence[Shrunken], scope: Scope, is_real: bool) -> str:
    first = " + ".join([*(one.size for one in earlier), "1"])
    return (
        f"{scope.name('scales')}[{first}]"
        if is_real
        else f"segment({scope.name('scales')}, {first}, {part.size})"
    )


class Shrinkage:
    """The scales of one predictor. They are relative to `residual_scale`, if there is one."""

    def __init__(self, scope: Scope, parts: Sequence[Shrunken], residual_scale: str | None) -> None:
        self.scope, self.parts = scope, parts
        by_class = list({part.class_: part for part in parts}.values())
        main = by_class if len(by_class) == 1 else [part for part in by_class if part.options["main"] != "0"]
        if len({part.distribution.name for part in parts}) > 1:
            raise FormulaError("The classes of one predictor cannot mix `horseshoe` and `R2D2`.")
        if len(main) != 1:
            hint = "Write `main = TRUE` in the one whose options are to hold for all."
            raise FormulaError(
                "Of several shrinkage priors in one predictor, exactly one is the main one.", hint=hint
            )
        self.kind, self.options = main[0].distribution.name, main[0].options
        self.unit = residual_scale if self.options["autoscale"] != "0" else None

    def code(self) -> Code:
        count = self.scope.name("Kscales")
        total = Code(transformed_data=[f"int {count} = {' + '.join(part.size for part in self.parts)};"])
        return total + (self._horseshoe(count) if self.kind == "horseshoe" else self._r2d2(count))

    def _horseshoe(self, count: str) -> Code:
        overall, slab, local, scales = map(self.scope.name, ("hs_global", "hs_slab", "hs_local", "scales"))
        df, scale, df_global, scale_slab, df_slab, ratio, *_ = self.options.values()
        scale = scale if ratio == "inf" else f"{ratio} / sqrt({self.scope.rows})"
        scale += f" * {self.unit}" if self.unit else ""
        widest = f"square({scale_slab}) * {slab}"
        return Code(
            parameters=[
                commented(f"real<lower=0> {overall};", "horseshoe: global scale"),
                commented(f"real<lower=0> {slab};", "horseshoe: variance of the slab"),
                commented(f"vector<lower=0>[{count}] {local};", "horseshoe: local scales"),
            ],
            transformed_parameters=[
                f"vector[{count}] {scales} = inv_sqrt(inv_square({overall} * {local}) + inv({widest}));"
            ],
            priors=[
                f"lprior += student_t_lpdf({overall} | {df_global}, 0, {scale}) + log(2);",
                f"lprior += inv_gamma_lpdf({slab} | 0.5 * {df_slab}, 0.5 * {df_slab});",
            ],
            model=[f"target += student_t_lpdf({local} | {df}, 0, 1) + {count} * log(2);"],
        )

    def _r2d2(self, count: str) -> Code:
        explained, shares, total, scales = map(
            self.scope.name, ("R2D2_R2", "R2D2_phi", "R2D2_tau2", "scales")
        )
        mean, precision, concentration, *_ = self.options.values()
        if not concentration.startswith("["):
            concentration = f"rep_vector({concentration}, {count})"
        elif concentration.count(",") + 1 != (total_count := sum(part.count for part in self.parts)):
            raise FormulaError(f"`cons_D2` needs 1 or {total_count} numbers.")
        unit = f"square({self.unit}) * " if self.unit else ""
        return Code(
            parameters=[
                commented(f"real<lower=0, upper=1> {explained};", "R2D2: explained share of the variance"),
                commented(f"simplex[{count}] {shares};", "R2D2: each coefficient's part in that"),
            ],
            transformed_parameters=[
                f"real {total} = {unit}{explained} / (1 - {explained});",
                f"vector[{count}] {scales} = sqrt({total} * {shares});",
            ],
            priors=[f"lprior += beta_lpdf({explained} | {mean} * {precision}, (1 - {mean}) * {precision});"],
            model=[f"target += dirichlet_lpdf({shares} | {concentration});"],
        )

    def outputs(self, others: Sequence[Output]) -> Iterator[Output]:
        """The scale of a coefficient is named after it: `sdb_x` for `b_x`."""
        for stem in ("hs_global", "hs_slab") if self.kind == "horseshoe" else ("R2D2_R2", "R2D2_tau2"):
            yield scalars(self.scope.name(stem), stem.partition("_")[0], [self.scope.reported(stem)])
        coefficients = {part.name for part in self.parts if not part.is_scale}
        for output in others:
            if output.variable in coefficients:
                yield Output(
                    f"sd{output.variable}",
                    "sdb",
                    tuple(f"sd{name}" for name in output.scalar_names),
                    output.positions,
                    arrays=tuple(replace(array, name=f"sd{array.name}") for array in output.arrays),
                )
