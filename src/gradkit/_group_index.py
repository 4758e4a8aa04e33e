"""The check of a group index that is on the host, for rows that are not."""

from typing import Any

import numpy as np

from gradkit._native import Operator


def check_entries(
    operator: Operator, group_idx: Any, rows: int, attributes: tuple[bool, bool], groups: int
) -> None:
    """Raise what either grouped operator would for a NumPy array or capsule of `groups` entries."""
    # Rows of no width leave the kernel nothing to do but check.
    heights = (rows, groups) if "bias" in operator.inputs else (rows,)
    values = [np.empty((height, 0), np.float16) for height in heights]
    operator.run((*values, group_idx), attributes, None, np.empty, None, 1)
