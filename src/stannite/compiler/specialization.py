"""Specialization constants: the few data values that are compiled into the code, and so into its cache key."""

from collections.abc import Mapping
from typing import Final

from stannite.compiler.interface import declarations
from stannite.language import tree, types
from stannite.language.walk import descendants, variables

_LARGEST_CONSTANT: Final = 32
_STATE_SOLVERS: Final = ("ode_", "integrate_ode", "dae", "solve_", "algebra_solver")  # how their names start
_SOLVERS: Final = (*_STATE_SOLVERS, "integrate_1d", "matrix_exp", "scale_matrix_exp")
_SMALL_BY_NATURE: Final = set(tree.ConstraintKind) - {
    tree.ConstraintKind.NONE,
    tree.ConstraintKind.BOUNDS,
    tree.ConstraintKind.AFFINE,
    tree.ConstraintKind.SUM_TO_ZERO_VECTOR,
    tree.ConstraintKind.SUM_TO_ZERO_MATRIX,
}


def specialization_constants(program: tree.Program, integers: Mapping[str, int]) -> dict[str, int]:
    names = sorted(_specialized_names(program))
    return {name: integers[name] for name in names if 0 <= integers[name] <= _LARGEST_CONSTANT}


def _axes(sized: tree.SizedType) -> tuple[tree.Expr, ...]:
    if isinstance(sized, tree.SizedTuple):
        return ()
    return sized.sizes + (_axes(sized.element) if isinstance(sized, tree.SizedArray) else ())


def _specialized_names(program: tree.Program) -> set[str]:
    """The data integers whose values, if small, become constants: widths and switches.

    A width is the size of a data table's later axes, of a simplex or covariance matrix, of a solver's state,
    or of a variable inside a loop. A count of rows or groups is none of those, so new data seldom need new code.
    """
    widths: set[str] = set()
    sizes: set[str] = set()
    switches: set[str] = set()
    for declaration in declarations(program.data + program.transformed_data):
        widths |= variables(_axes(declaration.sized_type)[1:])
    blocks = (
        program.data,
        program.transformed_data,
        program.parameters,
        program.transformed_parameters,
        program.model,
    )
    for node in descendants(blocks):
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
    widths |= _solver_widths(program, blocks)
    return (widths | (switches - sizes)) & {each.name for each in program.data if each.type is types.INT}


def _solver_widths(program: tree.Program, blocks: tuple[object, ...]) -> set[str]:
    """The sizes that may reach a solver, through any user function. Each row then has arrays of a known size."""
    everything = list(descendants((program.functions, *blocks)))
    solvers = [node for node in everything if isinstance(node, tree.Call) and node.name.startswith(_SOLVERS)]
    if not solvers:
        return set()
    calls: list[tree.Call | tree.UserCall] = [
        *solvers,
        *(node for node in everything if isinstance(node, tree.UserCall)),
    ]
    passed = tuple(argument for call in calls for argument in call.arguments)
    indexed = {node.base for node in descendants(passed) if isinstance(node, tree.Indexed)}
    whole = variables(passed) - {node.name for node in indexed if isinstance(node, tree.Variable)}
    named = variables(passed)
    widths = set(named)
    for node in everything:
        if isinstance(node, tree.Declaration) and node.name in named:
            widths |= variables(_axes(node.sized_type)[0 if node.name in whole else 1 :])
    return widths
