"""How the host and a compiled model exchange values: the names and layouts that both sides agree on."""

from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from stannite.compiler.lower.storage import leaf_types
from stannite.language import tree, types
from stannite.language.types import Type
from stannite.language.walk import descendants, variables

# Each data container is a shared buffer of its own, first axis contiguous, with integers in 32 bits.
DATA: Final = "data:{}"
# For each leaf of the data in turn: an integer's value, or the sizes that a container was given with.
DATA_INTEGERS: Final = "data.integers"
DATA_REALS: Final = "data.reals"  # the value of each real scalar in turn
SEED: Final = "data.seed"  # the key for draws in `transformed data`
# Set-up leaves here where each parameter ends in the unconstrained vector, then the sizes of each output leaf.
LAYOUT: Final = "setup.layout"
# For each set of loops whose rows repeat: how many are distinct, where each first occurs, and how often.
DISTINCT_ROWS: Final = "rows{}.distinct"
FIRST_ROWS: Final = "rows{}:first rows"
ROW_COUNTS: Final = "rows{}:counts of equal rows"
ROW_CLASSES: Final = "rows{}.classes"  # for each row of the data, which of the distinct ones it equals
# State of the programs that constrain and unconstrain. `VALUES` has the output leaves one after another.
VALUES: Final = "values"
RANDOM: Final = "random.key"  # for a draw's generated quantities
GIVEN: Final = "given"  # for each parameter, whether `VALUES` holds a value to unconstrain

_LARGEST_FACT: Final = 32
_STATE_SOLVERS: Final = ("ode_", "integrate_ode", "dae", "solve_", "algebra_solver")  # how their names start
_SMALL_BY_NATURE: Final = set(tree.ConstraintKind) - {
    tree.ConstraintKind.NONE,
    tree.ConstraintKind.BOUNDS,
    tree.ConstraintKind.AFFINE,
    tree.ConstraintKind.SUM_TO_ZERO_VECTOR,
    tree.ConstraintKind.SUM_TO_ZERO_MATRIX,
}


class Field(NamedTuple):
    """A leaf of a declared variable: all of it, a slot of a tuple like `t.1`, or a part like `z.imag`."""

    name: str
    type: Type
    declaration: tree.Declaration


def declarations(block: Iterable[tree.Stmt]) -> list[tree.Declaration]:
    return [stmt for stmt in block if isinstance(stmt, tree.Declaration)]


def fields(block: Iterable[tree.Stmt]) -> list[Field]:
    return [Field(*leaf, each) for each in declarations(block) for leaf in leaf_types(each.type, each.name)]


def outputs(program: tree.Program) -> list[tree.Declaration]:
    return declarations(program.parameters + program.transformed_parameters + program.generated_quantities)


def _axes(sized: tree.SizedType) -> tuple[tree.Expr, ...]:
    if isinstance(sized, tree.SizedTuple):
        return ()
    return sized.sizes + (_axes(sized.element) if isinstance(sized, tree.SizedArray) else ())


def specialized_names(program: tree.Program) -> set[str]:
    """The data integers whose values, if small, become constants: widths and switches.

    A width is the size of a data table's later axes, of a simplex or covariance matrix, of a solver's state,
    or of a variable inside a loop. A count of rows or groups is none of those, so new data seldom need new code.
    """
    widths: set[str] = set()
    sizes: set[str] = set()
    switches: set[str] = set()
    for declaration in declarations(program.data + program.transformed_data):
        widths |= variables(_axes(declaration.sized_type)[1:])
    for node in descendants((program.data, program.transformed_data, program.parameters,
                             program.transformed_parameters, program.model)):  # fmt: skip
        if isinstance(node, tree.Declaration):
            sizes |= variables(node.sized_type if node.type not in types.SCALARS else ())
            element = getattr(node.sized_type, "element", node.sized_type)
            if isinstance(element, tree.SizedPrimitive) and element.constraint.kind in _SMALL_BY_NATURE:
                widths |= variables(element.sizes)
            if isinstance(node.initial, tree.Call) and node.initial.name.startswith(_STATE_SOLVERS):
                widths |= variables(_axes(node.sized_type)[-1:])
        elif isinstance(node, tree.For):
            inner = [each for each in descendants(node.body) if isinstance(each, tree.Declaration)]
            widths |= variables(tuple(_axes(each.sized_type) for each in inner))
        elif isinstance(node, tree.If | tree.Conditional):
            switches |= variables(node.condition)
    return (widths | (switches - sizes)) & {each.name for each in program.data if each.type is types.INT}


def facts_of(names: Iterable[str], integers: Mapping[str, int]) -> dict[str, int]:
    return {name: integers[name] for name in sorted(names) if 0 <= integers[name] <= _LARGEST_FACT}
