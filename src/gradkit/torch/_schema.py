"""The schema of `torch.ops.gradkit.<name>`, from a native operator's description.

Exported programs name these schemas, so an argument may be added but never renamed or removed.
"""

from gradkit._native import Operator

_TYPES = {"flag": "bool", "integer": "int", "real": "float", "integers": "SymInt[]"}
# Where stored programs spell an operator's attribute differently.
_STORED_NAMES = {("cdist", "unrounded"): "wide"}
# The integers that may follow a dynamic size.
_SYMBOLIC = {("knn", "k"): "SymInt"}
# The flags that some stored programs lack.
_ADDED_FLAGS = {(name, "squared") for name in ("cdist", "cdist_backward", "cdist_backward_both")}


def schema_of(operator: Operator) -> str:
    tensor = "Tensor(a)" if operator.is_view else "Tensor"
    inputs = [f"{tensor}{'?' * (name in operator.optional)} {name}" for name in operator.inputs]
    attributes = [
        _SYMBOLIC.get((operator.name, name), _TYPES[kind])
        + f" {_STORED_NAMES.get((operator.name, name), name)}"
        + "=False" * ((operator.name, name) in _ADDED_FLAGS)
        for name, kind in operator.attributes
    ]
    results = ", ".join([tensor] * len(operator.outputs))
    return f"{operator.name}({', '.join(inputs + attributes)}) -> ({results})"
