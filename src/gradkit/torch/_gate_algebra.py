"""What a traced `forward` computes, in a form that does not depend on how it was written.

A formula is a polynomial. Its unknowns, the atoms, are what arithmetic cannot see into: a layer's
result, a half, a clamp, or the weight w(a) of an activation `a * w(a)`. So `F.gelu(a)` and
`0.5 * a * (1 + erf(a / sqrt(2)))` are the same formula.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from gradkit._gate import GELU, GELU_CUBIC, GELU_LINEAR, GELU_TANH, SILU, Gate

# ("input",), ("layer", name, formula), ("half", 0 or 1, interleaved, atom),
# ("clamp", low, high, atom), ("weight", activation, alpha, atom) or ("cast", dtype, formula).
Atom: TypeAlias = tuple[Any, ...]
# Atoms with their powers.
Monomial: TypeAlias = frozenset[tuple[Atom, int]]
# Monomials with their coefficients.
Formula: TypeAlias = frozenset[tuple[Monomial, float]]

INPUT: Atom = ("input",)

# Models write GELU's constants with ten digits or more.
_TOLERANCE = 1e-9
_LARGEST_FLOAT32 = 3.4e38


class UnrecognisedError(Exception):
    """Its message continues "the code ..."."""


class Gating(NamedTuple):
    kind: Gate
    gate: Atom
    up: Atom


def of_atom(atom: Atom) -> Formula:
    return _formula({_monomial(atom): 1})


def of_number(number: float) -> Formula:
    return _formula({_monomial(): number})


def add(first: Formula, second: Formula) -> Formula:
    terms: defaultdict[Monomial, float] = defaultdict(float)
    for monomial, coefficient in (*first, *second):
        terms[monomial] += coefficient
    return _formula(terms)


def multiply(first: Formula, second: Formula) -> Formula:
    terms: defaultdict[Monomial, float] = defaultdict(float)
    for left, a in first:
        for right, b in second:
            terms[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
    return _formula(terms)


def as_atom(formula: Formula) -> Atom:
    """The atom that the formula is, or an empty one."""
    return next((atom for atom in _atoms(formula) if formula == of_atom(atom)), ())


def has_activation(formula: Formula) -> bool:
    return any(atom[0] == "weight" for atom in _atoms(formula))


def weight(activation: int, alpha: float, atom: Atom) -> Formula:
    return of_atom(("weight", activation, alpha, atom))


def sigmoid(formula: Formula) -> Formula:
    atom, terms = _only_atom(formula), dict(formula)
    if list(terms) != [_monomial(atom)]:
        raise UnrecognisedError("takes a sigmoid that is not SiLU's")
    return weight(SILU, float(terms[_monomial(atom)]), atom)


def tanh(formula: Formula) -> Formula:
    return _gelu_step("tanh", GELU_TANH, formula, {1: GELU_LINEAR / 2, 3: GELU_CUBIC / 2})


def erf(formula: Formula) -> Formula:
    return _gelu_step("erf", GELU, formula, {1: math.sqrt(0.5)})


def gating(formula: Formula) -> Gating:
    """The gate that the formula is."""
    atoms, terms = _atoms(formula), dict(formula)
    weights = [atom for atom in atoms if atom[0] == "weight"]
    if not weights:
        raise UnrecognisedError("has no SiLU or GELU gate")
    _, activation, alpha, gate = weights[0]
    others = atoms - {weights[0], gate}
    if not others:
        raise UnrecognisedError("has an activation, but no second factor to gate")
    up = others.pop()
    offset = float(terms.pop(_monomial(gate, weights[0]), 0))
    if terms != {_monomial(gate, weights[0], up): 1}:
        raise UnrecognisedError("scales or extends the gate's product")
    limit = math.inf
    if "clamp" in (gate[0], up[0]):
        limit = gate[2] if gate[0] == "clamp" else math.nan
        if (gate[:3], up[:3]) != (("clamp", -math.inf, limit), ("clamp", -limit, limit)):
            raise UnrecognisedError("clamps in another way than `gated` does")
        gate, up = gate[3], up[3]
    if not (limit >= 0 and abs(alpha) < _LARGEST_FLOAT32 and abs(offset) < _LARGEST_FLOAT32):
        raise UnrecognisedError("has a limit, a scale or an offset that `gated` refuses")
    return Gating((activation, alpha, float(limit), offset), gate, up)


def packing(found: Gating) -> tuple[Atom, bool]:
    """The atom whose first half is the gate and whose second is up, and whether they alternate."""
    match found.gate:
        case ("half", 0, interleaved, whole) if found.up == ("half", 1, interleaved, whole):
            return whole, interleaved
    raise UnrecognisedError("does not gate two projections, or the second half of one by its first")


def _gelu_step(name: str, activation: int, formula: Formula, powers: dict[int, float]) -> Formula:
    """`2 * w(a) - 1`, if the formula has these coefficients for the powers of an atom a."""
    atom, terms = _only_atom(formula), dict(formula)
    expected = {_monomial(*[atom] * power): value for power, value in powers.items()}
    if terms.keys() != expected.keys() or not all(
        math.isclose(terms[key], value, rel_tol=_TOLERANCE) for key, value in expected.items()
    ):
        raise UnrecognisedError(f"calls {name} in another way than GELU does")
    return add(multiply(of_number(2), weight(activation, 1.0, atom)), of_number(-1))


def _formula(terms: Mapping[Monomial, float]) -> Formula:
    return frozenset(term for term in terms.items() if term[1] != 0)


def _monomial(*atoms: Atom) -> Monomial:
    return frozenset(Counter(atoms).items())


def _atoms(formula: Formula) -> set[Atom]:
    return {atom for monomial, _ in formula for atom, _ in monomial}


def _only_atom(formula: Formula) -> Atom:
    atoms = _atoms(formula)
    return atoms.pop() if len(atoms) == 1 else ()
