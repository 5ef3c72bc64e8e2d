"""What to suggest for a name that is unknown: a near miss, or the successor of one that Stan removed."""

from collections.abc import Collection, Iterable
from typing import Final

from stannite.support.wording import did_you_mean

_SUCCESSORS: Final = {
    "increment_log_prob": "target += ...;",
    "get_lp": "target()",
    "lp__": "target()",
    "if_else": "condition ? a : b",
    "fabs": "abs",
    "multiply_log": "lmultiply",
    "binomial_coefficient_log": "lchoose",
    "cov_exp_quad": "gp_exp_quad_cov",
}
_SUFFIX_SUCCESSORS: Final = (
    ("_ccdf_log", "_lccdf"),
    ("_cdf_log", "_lcdf"),
    ("_log", "_lpdf"),
    ("_log", "_lpmf"),
)
_SUFFIX_MIXUPS: Final = (
    ("_lpdf", "_lpmf"),
    ("_lpmf", "_lpdf"),
    ("_lupdf", "_lupmf"),
    ("_lupmf", "_lupdf"),
    ("", "_lpdf"),
    ("", "_lpmf"),
)


def close_name(name: str, known: Iterable[str]) -> str | None:
    return did_you_mean(name, sorted(set(known) - {name}), cutoff=0.7).strip() or None


def for_unknown_name(name: str, known: Collection[str]) -> str | None:
    if name in _SUCCESSORS:
        return f"`{name}` was removed from Stan. Write `{_SUCCESSORS[name]}`."
    for old, new in _SUFFIX_SUCCESSORS:
        if name.endswith(old) and (successor := name.removesuffix(old) + new) in known:
            return f"The suffix `{old}` was removed from Stan. Write `{successor}(y | ...)`."
    for wrong, right in _SUFFIX_MIXUPS:
        stem = name.removesuffix(wrong)
        if name.endswith(wrong) and stem + right.replace("_lup", "_lp") in known:
            return f"Did you mean `{stem}{right}`?"
    return close_name(name, known)
