"""A seeded generator of well-typed Stan programs whose indexes are in range and whose values stay moderate."""

import random
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

# Around the width of a vector (8), and the limits of unrolling (16) and of specialization (32).
SIZES = {
    "N": (0, 1, 3, 7, 8, 9, 17, 35),
    "K": (0, 1, 2, 2, 3, 3, 5, 17, 33),
    "G": (1, 2, 5, 9),
    "H": (1, 3, 11),
}
AXES = ("N", "N", "N", "K", "K", "G", "H", "3", "17")
# Each array of indexes in the data: its length, and the size of what it indexes.
GATHERS = {"g": ("N", "G"), "h": ("N", "H"), "back": ("N", "N"), "pick": ("K", "K"), "up": ("G", "H")}

DATA = """data {
int N; int K; int G; int H; int flag; real c;
vector[N] x; matrix[N, K] X; vector[K] w; array[N] int y; array[N] int hit;
array[N] int g; array[N] int h; array[N] int back; array[K] int pick; array[G] int up;
array[G] int first; array[G] int last;
}"""

RECURSIVE = """real nest(real r, int depth) { if (depth <= 0) return r; return sin(nest(r * 0.7, depth - 1)) + r; }
vector grow(real r, int count) { if (count <= 1) return [r]'; return append_row(grow(cos(r), count - 1), r); }"""

SCALAR_PARAMETERS = (
    "real",
    "real",
    "real<lower=0>",
    "real<lower=-1, upper=2>",
    "real<offset=c, multiplier=2>",
)


class Name(NamedTuple):
    text: str
    axes: tuple[str, ...] = ()
    assignable: bool = False
    is_array: bool = False


class Position(NamedTuple):
    """An integer expression between 1 and `axis`."""

    text: str
    axis: str


def random_data(seed: int, sizes: Mapping[str, int] | None = None) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    data: dict[str, Any] = {name: int(rng.choice(options)) for name, options in SIZES.items()} | dict(
        sizes or {}
    )
    rows, width = data["N"], data["K"]
    edges = np.sort(rng.integers(0, rows + 1, data["G"] + 1))
    data |= {
        name: rng.integers(1, max(data[into], 1) + 1, data[axis]) for name, (axis, into) in GATHERS.items()
    }
    return data | {
        "flag": int(rng.integers(2)),
        "c": rng.normal(),
        "x": rng.normal(size=rows),
        "X": rng.normal(size=(rows, width)),
        "w": rng.normal(size=width),
        "y": rng.integers(0, 5, rows),
        "hit": rng.integers(0, 2, rows),
        "first": edges[:-1] + 1,
        "last": edges[1:],
    }


def random_program(seed: int, statements: int = 4) -> str:
    return _Writer(seed).program(statements)


def random_ragged_program(seed: int) -> str:
    """Its model block is mostly one loop over series of unequal length."""
    return _Writer(seed).program(0, ragged=True)


def random_series_program(seed: int) -> str:
    """Its model block is mostly one loop whose series only the data show."""
    return _Writer(seed).program(0, hidden_series=True)


class _Writer:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.lines: list[str] = []
        self.names: list[Name] = []
        self.positions: list[Position] = []
        self.axes: list[str] = []
        self.functions: list[tuple[str, str]] = []  # name and result
        self.serial = 0
        self.loops = 0
        self.may_jump = False
        self.in_parallel = False
        self.has_data = False
        self.has_target = False
        self.result: str | None = None

    def pick(self, *options: Any) -> Any:
        """One of the options, called if it can be. One that gives None is passed over."""
        for option in self.rng.sample(options, len(options)):
            if (value := option() if callable(option) else option) is not None:
                return value
        return None

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def fresh(self, stem: str) -> str:
        self.serial += 1
        return f"{stem}{self.serial}"

    def number(self) -> str:
        return f"{self.rng.uniform(0.1, 1.5):.3f}"

    def axis(self) -> str:
        return self.pick(*self.axes)

    def named(self, *axes: str) -> str | None:
        found = [name for name in self.names if name.axes == axes]
        name = self.pick(*found, *found[-2:], *[each for each in found if each.assignable])
        return name and (f"to_vector({name.text})" if name.is_array else name.text)

    @contextmanager
    def block(self, header: str, *positions: Position) -> Iterator[None]:
        outer = self.names[:], self.positions[:], self.axes[:]
        self.lines.append(f"{header} {{")
        self.positions += positions
        yield
        self.lines.append("}")
        self.names, self.positions, self.axes = outer

    # Expressions

    def position(self, axis: str) -> str | None:
        options = [each.text for each in self.positions if each.axis == axis] * 4
        options += [f"{axis} + 1 - ({text})" for text in options[:1]]
        if self.has_data:
            for name, (source, into) in GATHERS.items():
                options += [
                    f"{name}[{at.text}]" for at in self.positions if (at.axis, axis) == (source, into)
                ] * 3
        if axis in ("G", "H", "3", "17"):
            options += ["1", axis]
        if options and self.chance(0.04):
            return f"({self.condition(0)} ? {self.pick(*options)} : 1)"
        return self.pick(*options)

    def element(self, assignable: bool = False) -> str | None:
        def of(name: Name) -> str | None:
            digits = [self.position(axis) for axis in name.axes]
            return None if None in digits else f"{name.text}[{', '.join(map(str, digits))}]"

        found = [name for name in self.names if name.axes and (name.assignable or not assignable)]
        looped = [name for name in found if self.positions and self.positions[-1].axis in name.axes]
        return self.pick(*[lambda name=name: of(name) for name in found + 2 * looped])

    def integer(self) -> str:
        options = ["2", *self.axes[:1], *[f"({each.text})" for each in self.positions] * 2]
        if self.has_data:
            options += ["flag", *[f"y[{each.text}]" for each in self.positions if each.axis == "N"] * 3]
        return self.pick(*options)

    def condition(self, depth: int = 1) -> str:
        if depth and self.chance(0.25):
            return f"({self.condition(0)} {self.pick('&&', '||')} {self.pick('', '!')}({self.condition(0)}))"
        if self.chance(0.5):
            return f"{self.integer()} {self.pick('% 2 == 0', '> 1', '< 3', '!= 1')}"
        return f"{self.real(0)} {self.pick('<', '>')} {self.rng.uniform(-0.5, 0.8):.5f}"

    def function(self, value: str) -> str:
        forms = (
            "sin({})",
            "tanh({})",
            "inv_logit({})",
            "log1p_exp({})",
            "exp(-square({}))",
            "sqrt(1 + square({}))",
        )
        return self.pick(*forms, "(-{})", "lgamma(2 + square({}))").format(value)

    def call(self, result: str, axis: str, depth: int) -> str | None:
        names = [name for name, gives in self.functions if gives == result]
        name = self.pick(*[each for each in names if self.has_target or not each.endswith("_lp")])
        return name and f"{name}({self.vector(axis, depth)}, {self.real(depth)}, {self.integer()})"

    def real(self, depth: int = 2) -> str:
        if depth <= 0:
            return self.pick(self.element, self.element, self.named, self.named) or self.number()

        def part() -> str:
            return self.real(depth - self.pick(1, 1, 2))

        def reduction() -> str:
            axis = self.axis()
            whole = self.vector(axis, depth - 1)
            return self.pick(
                f"sum({whole})",
                f"log_sum_exp(append_row({whole}, 0.5))",
                lambda: f"dot_product({whole}, {self.vector(axis, 0)})",
                f"max(append_row({whole}, 0.1))",
            )

        def ragged_sum() -> str | None:
            at = self.has_data and self.position("G")
            return f"sum({self.vector('N', 0)}[first[{at}]:last[{at}]])" if at else None

        def rare() -> str | None:
            if self.in_parallel:
                return self.pick(ragged_sum, lambda: f"fmin({part()}, {self.integer()} % 3 - 0.4321)")
            return self.pick(
                lambda: f"nest({part()}, {self.integer()} % 3)",
                lambda: f"sum(grow({part()}, {self.integer()} % 4))",
                lambda: f"({self.integer()} * {part()} / 8)",
                lambda: f"lgamma({self.integer()} + 1.5)",
                lambda: f"fmax({part()}, {self.number()})",
                lambda: f"sum({self.matrix(self.axis(), self.axis(), 0)})" if not self.loops else None,
                lambda: "sin(target() / 50)" if self.has_target else None,
                ragged_sum,
            )

        return self.pick(
            *[lambda: f"({part()} {self.pick('+', '-', '*')} {part()})"] * 4,
            *[lambda: self.function(part())] * 3,
            lambda: f"({self.number()} * {part()})",
            lambda: f"({part()} / (1 + square({part()})))",
            lambda: f"({self.condition(0)} ? {part()} : {part()})",
            lambda: f"tanh({reduction()} / 4)" if self.loops < 2 else None,
            lambda: self.call("real", self.axis(), 0) if self.loops < 2 else None,
            rare,
        )

    def gather(self, axis: str) -> tuple[str, str] | None:
        """An array of that length, and the size of what it may index."""
        options = [
            (name, into) for name, (source, into) in GATHERS.items() if source == axis and self.has_data
        ]
        return self.pick(*options, *[("{3, 1, 3}", "3"), ("{2, 17, 9}", "17")] * (axis == "3"))

    def vector(self, axis: str, depth: int = 2) -> str:
        def gathered() -> str | None:
            found = self.gather(axis)
            return found and f"{self.vector(found[1], depth - 1)}[{found[0]}]"

        def line() -> str | None:
            options = []
            for name in self.names:
                if len(name.axes) == 2 and name.axes[0] == axis and (at := self.position(name.axes[1])):
                    options.append(f"{name.text}[:, {at}]")
                if len(name.axes) == 2 and name.axes[1] == axis and (at := self.position(name.axes[0])):
                    options.append(f"({name.text}[{at}]')")
            return self.pick(*options)

        def sliced() -> str | None:
            whole = self.pick(*[each.axis for each in self.positions if each.text == axis])
            return whole and self.pick("{}[1:{}]", "head({}, {})", "tail({}, {})").format(
                self.vector(whole, 0), axis
            )

        def product() -> str | None:
            inner = self.axis()
            return None if self.loops else f"({self.matrix(axis, inner, 0)} * {self.vector(inner, 0)} / 4)"

        def part() -> str:
            return self.vector(axis, depth - self.pick(1, 1, 2))

        if depth <= 0:
            plain = self.pick(*[lambda: self.named(axis)] * 3, line, sliced, gathered if depth == 0 else None)
            return plain or f"(rep_vector({self.real(0)}, {axis}))"
        return self.pick(
            *[lambda: f"({part()} {self.pick('+', '-', '.*')} {part()})"] * 4,
            *[lambda: f"({self.real(depth - 1)} {self.pick('+', '*')} {part()})"] * 2,
            *[lambda: self.function(part())] * 2,
            lambda: self.pick("reverse({})", "sin(cumulative_sum({}))").format(part()),
            lambda: f"({self.condition(0)} ? {part()} : {part()})" if self.chance(0.5) else None,
            lambda: self.call("vector", axis, 0) if self.loops < 2 else None,
            gathered,
            product,
        )

    def matrix(self, rows: str, columns: str, depth: int = 1) -> str:
        if depth > 0 and self.chance(0.6):
            return f"({self.matrix(rows, columns, 0)} {self.pick('+', '.*')} {self.matrix(rows, columns, 0)})"
        found = self.gather(rows)
        return (
            self.pick(
                lambda: self.named(rows, columns),
                lambda: (name := self.named(columns, rows)) and f"({name}')",
                lambda: (name := self.named(found[1], columns)) and f"{name}[{found[0]}]" if found else None,
            )
            or f"({self.vector(rows, 0)} * {self.vector(columns, 0)}')"
        )

    # Statements

    def declare(self) -> str:
        name, axis, other = self.fresh("v"), self.axis(), self.axis()
        form = self.pick("real", "real", "vector", "vector", "array", None if self.loops else "matrix")
        if form == "real":
            self.lines.append(f"real {name} = {self.pick('0', self.real)};")
        elif form == "matrix":
            self.lines.append(f"matrix[{axis}, {other}] {name} = {self.matrix(axis, other)};")
        elif form == "array":
            self.lines.append(f"array[{axis}] real {name} = to_array_1d({self.vector(axis, 1)});")
        elif self.chance(0.6):
            self.lines.append(f"vector[{axis}] {name} = {self.vector(axis)};")
        else:
            at = self.fresh("i")
            self.positions.append(Position(at, axis))
            self.lines.append(f"vector[{axis}] {name}; for ({at} in 1:{axis}) {name}[{at}] = {self.real()};")
            self.positions.pop()
        axes = {"real": (), "matrix": (axis, other)}.get(form, (axis,))
        self.names.append(Name(name, axes, assignable=True, is_array=form == "array"))
        return name

    def assign(self) -> str | None:
        name = self.pick(*[each for each in self.names if each.assignable])
        if name is None:
            return None
        operator = self.pick("=", "=", "+=", "+=", "-=", "*=")
        if not name.axes:
            return f"{name.text} {operator} sin({self.real()});"
        if (self.loops or self.chance(0.3)) and (element := self.element(assignable=True)):
            return f"{element} {operator} {self.pick('sin({})', 'tanh({})').format(self.real())};"
        operator, axis = operator.replace("*", ".*"), name.axes[0]
        if name.is_array:
            return None
        if len(name.axes) == 2:
            if at := self.position(axis):
                return f"{name.text}[{at}] {operator} sin({self.vector(name.axes[1], 1)})';"
            return f"{name.text} {operator} sin({self.matrix(*name.axes)});"
        sources = [source for source in self.axes if (found := self.gather(source)) and found[1] == axis]
        if sources and self.chance(0.3) and (found := self.gather(sources[0])) and found[1] == axis:
            return f"{name.text}[{found[0]}] {operator} sin({self.vector(sources[0], 1)});"
        if self.chance(0.25):
            return f"{name.text}[2:{axis}] {operator} sin({self.vector(axis, 1)})[1:({axis} - 1)];"
        return f"{name.text} {operator} sin({self.vector(axis)});"

    def increment(self) -> str | None:
        if not self.has_target:
            return None
        row, axis = self.has_data and self.position("N"), self.axis()
        forms = [
            lambda: f"target += {self.real()};",
            lambda: f"target += normal_lpdf({self.real(0)} | {self.real()}, 1 + square({self.real(0)}));",
        ]
        if row:
            forms += [lambda: f"target += poisson_log_lpmf(y[{row}] | tanh({self.real()}));"]
        if self.loops < 2 and self.chance(0.4 if self.loops else 1):
            forms += [lambda: f"target += normal_lpdf({self.vector(axis, 0)} | {self.vector(axis)}, 2);"]
        if self.has_data and not self.loops:
            forms += [lambda: f"target += bernoulli_logit_lpmf(hit | {self.vector('N')});"]
        return self.pick(*forms)

    def jump(self) -> str | None:
        options = ["break;", "continue;"] * self.may_jump
        if self.result:
            options.append(f"return {self.real(1) if self.result == 'real' else self.vector('L', 1)};")
        if self.chance(0.15):
            return f'if ({self.real(0)} > 1e6) reject("too large: ", {self.real(0)});'
        return f"if ({self.condition()}) {self.pick(*options)}" if options else None

    def loop(self, depth: int) -> None:
        at, axis = self.fresh("i"), self.axis()
        outer = self.pick(*self.positions)
        header, positions = f"for ({at} in 1:{axis})", [Position(at, axis)]
        form = self.pick("plain", "plain", "plain", "lagged", "triangular", "ragged", "while", "each")
        if form == "lagged":
            header, positions = f"for ({at} in 2:{axis})", [Position(f"{at} - 1", axis), *positions]
        elif form == "triangular" and outer:
            header = f"for ({at} in {self.pick(f'1:{outer.text}', f'({outer.text}):{outer.axis}')})"
            positions = [Position(at, outer.axis)]
        elif form == "ragged" and self.has_data and (group := self.position("G")):
            header, positions = f"for ({at} in first[{group}]:last[{group}])", [Position(at, "N")]
        elif form == "while" and (self.has_target or self.result or self.loops):
            header = f"int {at} = 0; while ({at} < {axis} && ({at} < 2 || {self.condition(0)}))"
        elif form == "each":
            header, positions = f"for ({at} in {self.vector(axis, 1)})", []
        could_jump, self.may_jump = self.may_jump, True
        self.loops += 1
        with self.block(header, *positions):
            self.lines[-1] += f" {at} += 1;" * header.startswith("int")
            self.names += [Name(at)] * (form == "each")
            self.axes += [at] * 2 * (bool(positions) and self.chance(0.25))
            self.statements(self.pick(1, 1, 2, 3), depth - 1)
        self.loops -= 1
        self.may_jump = could_jump

    def independent_rows(self) -> None:
        """A loop that is likely to run in SIMD lanes and in chunks, whatever goes on within a row."""
        at, axis = self.fresh("i"), self.pick("N", "N", "N", "G")
        with self.block(f"for ({at} in 1:{axis})", Position(at, axis)):
            self.names = [name._replace(assignable=False) for name in self.names]
            self.axes, self.in_parallel = ["K", "K", "3", "3", "H", "17"], True
            name = self.declare()
            self.statements(self.pick(1, 2, 3), 2)
            self.use(next(each for each in self.names if each.text == name))
            self.in_parallel = False

    def independent_series(self) -> None:
        """Each has arrays of its own length, and a state that is declared inside the loop or before it."""
        at, length, step, state, path = map(self.fresh, ("i", "n", "i", "v", "v"))
        home = self.pick("inside", "scratch", "table")
        self.lines += {
            "scratch": [f"real {state}; vector[N] {path};"],
            "table": [f"real {state}; matrix[G, N] {path} = rep_matrix(0, G, N);"],
        }.get(home, [])
        row = f"{at}, " * (home == "table")
        with self.block(f"for ({at} in 1:G)", Position(at, "G")):
            self.names = [name._replace(assignable=False) for name in self.names]
            self.lines.append(f"int {length} = last[{at}] - first[{at}] + 1;")
            self.lines += [f"real {state}; vector[{length}] {path};"] * (home == "inside")
            self.lines.append(f"{state} = {self.real()};")
            self.names.append(Name(state, assignable=True))
            self.axes, self.in_parallel = [length, length, length, "3", "H"], True
            name = self.declare()
            positions = Position(step, length), Position(f"first[{at}] + {step} - 1", "N")
            self.loops += 1
            with self.block(f"for ({step} in 1:{length})", *positions):
                self.lines.append(f"if ({step} > 1) {state} += 0.5 * {path}[{row}{step} - 1];")
                self.statements(self.pick(1, 2), 2)
                self.lines.append(f"{path}[{row}{step}] = sin({state} * {self.real()});")
            self.loops -= 1
            self.statements(self.pick(0, 1), 2)
            self.use(next(each for each in self.names if each.text == name))
            self.lines.append(f"target += dot_self({path}[{row}1:{length}]);")
            self.in_parallel = False
        self.lines += [f"target += sum({path});"] * (home == "table")

    def hidden_series(self) -> None:
        state, path = self.fresh("v"), self.fresh("v")
        self.lines.append(f"real {state} = {self.real(0)}; vector[N] {path} = {self.vector('N', 0)};")
        outer, self.names = self.names, [name._replace(assignable=False) for name in self.names]
        self.axes, self.in_parallel = ["3", "H"], True
        self.rng.choice([self.running_position, self.resets, self.resets, self.time_outermost])(state, path)
        self.names, self.in_parallel = outer, False
        self.lines.append(f"target += dot_product(sin({path}), x){self.pick('', f' + {state}')};")

    def step(self, *reads: str) -> str:
        self.loops += 1
        self.statements(self.pick(0, 1), 1)
        value = f"sin({' + '.join(reads)} + {self.real(1)})"
        self.loops -= 1
        return value

    def running_position(self, state: str, path: str) -> None:
        at, step, position = map(self.fresh, ("i", "i", "pos"))
        length, counts = f"(last[{at}] - first[{at}] + 1)", self.chance(0.5)
        row = position if counts else f"{position} + {step}"
        self.lines.append(f"int {position} = 0;")
        with self.block(f"for ({at} in 1:G)", Position(at, "G")):
            self.lines += [f"{state} = {self.real(0)};"] * self.chance(0.8)
            with self.block(f"for ({step} in 1:{length})", Position(row, "N")):
                self.lines += [f"{position} += 1;"] * counts
                earlier = self.pick("0", "0", f"({step} > 1 ? {path}[{row} - 1] : 0)", f"{path}[{row}]")
                self.lines.append(f"{path}[{row}] {self.pick('=', '=', '+=')} {self.step(state, earlier)};")
            self.lines += [f"{position} += {length};"] * (not counts)

    def resets(self, state: str, path: str) -> None:
        at = self.fresh("i")
        starts = self.pick(
            f"y[{at}] != 1", f"hit[{at}]", f"{at} % 3 == 0", f"{at} == 2 || g[{at}] != g[{at} - 1]"
        )
        form = self.pick("before", "after", "selected", "element", "keyed")
        with self.block(f"for ({at} in 2:N)", Position(at, "N")):
            reset = f"if ({starts}) {state} = {self.real(0)};"
            self.lines += [reset] * (form == "before")
            if form == "element":
                self.lines.append(f"{path}[{at}] = {self.step(f'({starts} ? 0 : {path}[{at} - 1])')};")
            elif form == "keyed":
                self.lines.append(f"{path}[back[{at}]] += {self.step(f'{path}[back[{at}]]')};")
            else:
                read = f"({starts} ? 0 : {state})" if form == "selected" else state
                self.lines.append(f"{state} = {self.step(read)}; {path}[{at}] = {state};")
            self.lines += [reset] * (form == "after")

    def time_outermost(self, state: str, path: str) -> None:
        time, at = self.fresh("i"), self.fresh("i")
        with self.block(f"for ({time} in 1:G)", Position(time, "G")):
            self.lines += [f"{state} = {self.step(state)};"] * self.chance(0.5)
            with self.block(f"for ({at} in 1:N)", Position(at, "N")):
                self.lines.append(f"{path}[{at}] = {self.step(state, f'{path}[{at}]')};")

    def branch(self, depth: int) -> None:
        with self.block(f"if ({self.condition()})"):
            self.statements(self.pick(1, 2), depth - 1)
        if self.chance(0.5):
            with self.block("else"):
                self.statements(self.pick(1, 2), depth - 1)

    def statements(self, count: int, depth: int) -> None:
        known = len(self.names)
        for _ in range(count):
            form = self.pick("declare", "declare", "loop", "loop", "branch", "line", "line", "line")
            if form == "loop" and depth > 0 and self.loops < 2:
                self.loop(depth)
            elif form == "branch" and depth > 0:
                self.branch(depth)
            elif form == "declare":
                self.declare()
            elif line := self.pick(
                self.assign, self.assign, self.assign, self.increment, self.increment, self.jump
            ):
                self.lines.append(line)
        for name in self.names[known:]:
            self.use(name)

    def use(self, name: Name) -> None:
        """Makes sure that the variable matters."""
        term = self.pick("{}", "0.5 * {}", "sin({})", f"{self.named() or 2} * {{}}").format(name.text)
        term = f"sum({self.pick('{}', 'sin({})').format(name.text)})" if name.axes else term
        if self.has_target:
            self.lines.append(f"target += {term};")
        elif total := self.pick(*[each for each in self.names if each.assignable and not each.axes]):
            self.lines.append(f"{total.text} += tanh({term});")

    def define_function(self) -> None:
        self.result, self.has_target = self.pick("real", "vector"), self.chance(0.25)
        name = self.fresh("f") + "_lp" * self.has_target
        self.axes = ["L", "L", "3"]
        with self.block(f"{self.result} {name}(vector v, real r, int m)"):
            self.lines[-1] += " int L = rows(v); real total = 0;"
            self.names += [Name("v", ("L",)), Name("r"), Name("total", assignable=True)]
            self.statements(self.pick(1, 2), 2)
            self.lines.append(
                f"return total + {self.real(1) if self.result == 'real' else self.vector('L', 1)};"
            )
        self.functions.append((name, self.result))
        self.result, self.has_target = None, False

    def parameters(self) -> None:
        shaped = self.pick("vector[3]", "simplex[3]", "ordered[3]", "sum_to_zero_vector[3]")
        self.lines += [
            f"parameters {{ real a; {self.pick(*SCALAR_PARAMETERS)} s; vector[K] b; {shaped} p;",
            f"vector{self.pick('', '<lower=0>', '<upper=a>')}[G] u; vector[H] t; matrix[G, K] B; matrix[G, H] C; }}",
        ]
        self.names += [Name("a"), Name("s"), Name("b", ("K",)), Name("p", ("3",)), Name("u", ("G",))]
        self.names += [Name("t", ("H",)), Name("B", ("G", "K")), Name("C", ("G", "H"))]

    def transformed(self, block: str) -> None:
        self.lines.append(f"transformed {block} {{")
        for _ in range(self.pick(0, 0, 1, 2)):
            self.declare()
            if self.chance(0.5):
                self.loop(1)
        self.lines.append("}")
        self.names = [name._replace(assignable=False) for name in self.names]

    def program(self, statements: int, ragged: bool = False, hidden_series: bool = False) -> str:
        self.lines += ["functions {", RECURSIVE]
        for _ in range(self.pick(0, 1, 2)):
            self.define_function()
        self.lines += ["}", DATA]
        self.has_data, self.axes = True, list(AXES)
        self.names = [Name("c"), Name("x", ("N",)), Name("X", ("N", "K")), Name("w", ("K",))]
        self.transformed("data")
        self.parameters()
        self.transformed("parameters")
        self.has_target = True
        with self.block("model"):
            for name in self.names[12:]:
                self.use(name)
            if ragged:
                self.independent_series()
            elif hidden_series:
                self.hidden_series()
            elif self.chance(0.5):
                self.independent_rows()
                statements -= 2
            self.statements(statements, 3)
        return "\n".join(self.lines)


def with_faults(code: str, seed: int) -> str:
    """The same program, with a few indexes or scales that may be out of range."""
    rng = random.Random(seed)
    places = list(
        re.finditer(r"(?<=\[)i\d+(?=[\],])|(?<=, )1 \+ square(?=\()|1e6", code[code.index("parameters {") :])
    )
    for place in sorted(rng.sample(places, min(2, len(places))), key=re.Match.start, reverse=True):
        start, end = (code.index("parameters {") + each for each in place.span())
        slips = [
            place[0] + slip for slip in (" + 1", " - 1", " + (a > 0)", " - 99999999 * (a < 0)", " + flag")
        ]
        code = (
            code[:start]
            + {"1e6": "0.5", "1 + square": "0.3 + "}.get(place[0], rng.choice(slips))
            + code[end:]
        )
    return code
