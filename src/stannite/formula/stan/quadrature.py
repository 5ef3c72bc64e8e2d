"""Stan text that integrates a smooth density with one mode over the real line."""

from collections.abc import Sequence
from typing import Final

from stannite.formula.stan.text import block

_NEWTON_STEPS: Final = 40
_HALF_NODES: Final = 10
_SPACING: Final = 1 / 3
_LONGEST_STEP: Final = 2
_FARTHEST_MODE: Final = 80


def log_integral(prefix: str, count: str, integrand: Sequence[str], result: str, reach: float) -> list[str]:
    """`count` integrals side by side, whose logs go to the vector `result`.

    `integrand` reads the vector `<prefix>at` and sets the log density `<prefix>value`. It is written once, and runs
    first for Newton's method and then for the trapezoidal rule. It must have a factor much like the standard normal
    density. The nodes spread as sinh does, to 14 times the width of the mode, so heavy tails do little harm.
    Far from the mode, where Newton's method creeps down an exponential wall, every other step bisects.
    No node lies farther from the mode than `reach`.
    """
    searching = 3 * _NEWTON_STEPS
    before = f"""
        vector[{count}] @mode = rep_vector(0, {count});
        vector[{count}] @width = rep_vector(1, {count});
        vector[{count}] @low = rep_vector(-{_FARTHEST_MODE}, {count});
        vector[{count}] @high = rep_vector({_FARTHEST_MODE}, {count});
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
            real @bend = fmax(4 * (2 * @middle[@i] - @here - @below[@i]), 0.25 * square(@width[@i]));
            real @step = @width[@i] * @slope / @bend;
            int @is_near = !is_inf(@bend) && square(@slope) < 4 * @bend;
            if (@slope > 0) @low[@i] = fmax(@low[@i], @mode[@i] - @width[@i] / 2);
            if (@slope < 0) @high[@i] = fmin(@high[@i], @mode[@i] + @width[@i] / 2);
            if (!@is_near && (@pass % 2 || is_nan(@step))) @step = (@low[@i] + @high[@i]) / 2 - @mode[@i];
            if (is_nan(@slope)) {{  // no density on either side
              @width[@i] *= is_inf(@middle[@i]) ? 2 : 0.25;
            }} else {{
              @mode[@i] += fmin(fmax(@step, -{_LONGEST_STEP}), {_LONGEST_STEP});
              @mode[@i] = fmin(fmax(@mode[@i], @low[@i]), @high[@i]);
              real @fitted = @width[@i] / sqrt(fmin(fmax(@bend, 0.25), 64));
              @width[@i] = fmin(@is_near ? @fitted : (@high[@i] - @low[@i]) / 8, 1);
            }}
            if (!(@is_near && abs(@slope) < 0.3 && @bend < 2 && (@bend > 0.5 || @width[@i] == 1))) {{
              @is_moving = @is_moving || !is_nan(@value[@i]);
            }}
          }}
        }}
    """

    def lines(text: str) -> list[str]:
        return [line[8:].replace("@", prefix) for line in text.splitlines() if line.strip()]

    passes = f"while ({prefix}pass <= {searching + 2 * _HALF_NODES})"
    loop = block(passes, [*lines(placing), *block("", integrand), *lines(using), f"{prefix}pass += 1;"])
    return block("", [*lines(before), *loop, f"{result} = {prefix}total;"])
