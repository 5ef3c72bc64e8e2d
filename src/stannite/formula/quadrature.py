"""Stan text that integrates a smooth density with one mode over the real line."""

from collections.abc import Sequence
from typing import Final

from stannite.formula.stan_text import block

_NEWTON_STEPS: Final = 12
_HALF_NODES: Final = 10
_SPACING: Final = 1 / 3
_LONGEST_STEP: Final = 2


def log_integral(prefix: str, count: str, integrand: Sequence[str], result: str, reach: float) -> list[str]:
    """`count` integrals side by side, whose logs go to the vector `result`.

    `integrand` reads the vector `<prefix>at` and sets the log density `<prefix>value`. It is written once, and runs
    first for Newton's method and then for the trapezoidal rule. It must have a factor much like the standard normal
    density. The nodes spread as sinh does, to 14 times the width of the mode, so heavy tails do little harm.
    None lies farther from the mode than `reach`.
    """
    searching = 3 * _NEWTON_STEPS
    before = f"""
        vector[{count}] @mode = rep_vector(0, {count});
        vector[{count}] @width = rep_vector(1, {count});
        int @is_moving = 1;
        int @pass = 0;
        vector[{count}] @below;
        vector[{count}] @middle;
        vector[{count}] @total = rep_vector(negative_infinity(), {count});
    """
    placing = f"""
        if (@pass < {searching} && @pass % 3 == 0 && !@is_moving) @pass = {searching};
        real @place = {_SPACING} * (@pass - {searching + _HALF_NODES});
        real @widths = @pass < {searching} ? 0.5 * (@pass % 3 - 1) : sinh(@place);
        vector[{count}] @at = @mode + fmin(fmax(@widths * @width, -{reach}), {reach});
        @is_moving = 0;
        vector[{count}] @value;
    """
    using = f"""
        for (@i in 1:{count}) {{
          real @here = is_nan(@value[@i]) ? negative_infinity() : @value[@i];
          if (@pass >= {searching}) {{
            real @weight = {_SPACING} * cosh(@place) * @width[@i];
            if (!is_inf(@here)) @total[@i] = log_sum_exp(@total[@i], @here + log(@weight));
          }} else if (@pass % 3 == 0) {{
            @below[@i] = @here;
          }} else if (@pass % 3 == 1) {{
            @middle[@i] = @here;
          }} else {{
            real @slope = @here - @below[@i];
            real @bend = 4 * (2 * @middle[@i] - @here - @below[@i]);
            if (is_inf(@bend) || is_nan(@bend)) {{
              @mode[@i] += 0.25 * @width[@i] * ((@slope > 0) - (@slope < 0));
              @width[@i] *= 0.5;
              @is_moving = 1;
            }} else {{
              @bend = fmax(@bend, 0.25);
              @mode[@i] += fmin(fmax(@width[@i] * @slope / @bend, -{_LONGEST_STEP}), {_LONGEST_STEP});
              @width[@i] = fmin(@width[@i] / sqrt(@bend), 1);
              if (abs(@slope) > 0.3 || @bend > 2) @is_moving = 1;
            }}
          }}
        }}
    """

    def lines(text: str) -> list[str]:
        return [line[8:].replace("@", prefix) for line in text.splitlines() if line.strip()]

    passes = f"while ({prefix}pass <= {searching + 2 * _HALF_NODES})"
    loop = block(passes, [*lines(placing), *block("", integrand), *lines(using), f"{prefix}pass += 1;"])
    return block("", [*lines(before), *loop, f"{result} = {prefix}total;"])
