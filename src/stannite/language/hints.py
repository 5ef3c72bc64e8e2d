"""What to suggest for a name that is unknown: a near miss, or the successor of one that Stan removed."""

from collections.abc import Collection, Iterable
from typing import Final

_LONGEST_COMPARED: Final = 80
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


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # only a faulty program pays for the import

    if len(name) > _LONGEST_COMPARED:
        return None
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known) if candidate != name}
    closest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"Did you mean `{by_lower_case[closest[0]]}`?" if closest else None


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
    return did_you_mean(name, known)
