"""Compares loss and gradients before and after patch_model, in Transformers' language families.

`python tests/torch_frontend/sweep_families.py [FAMILY ...]` prints a line for each and the counts
that docs/models.md gives. It fails if a patched model differs from the stock one.
"""

import sys
import warnings
from collections import Counter

import torch
import transformers
from tiny_models import families, loss_and_gradients, tiny_config, worst_difference

import gradkit.torch as gt

TOLERANCE = 1e-4
MOST_PARAMETERS = 15_000_000
# Enough for the first experts to follow a few dense layers, and for each kind of hybrid layer.
LAYERS = 4


def stock_step(family, builder):
    try:
        return step_of(tiny_config(family, LAYERS), builder)
    except RuntimeError:
        return step_of(tiny_config(family, LAYERS, wide=True), builder)


def step_of(config, builder):
    with torch.device("meta"):
        count = builder.from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = builder.from_config(config).float()
    expected = loss_and_gradients(model)
    if not all(value.isfinite().all() for value in expected.values()):
        raise ValueError("its own gradients are not finite")
    return model, expected


def sweep(family, builder):
    """The counts that the family adds to, and a remark."""
    try:
        model, expected = stock_step(family, builder)
    except Exception as error:
        return ["not built"], f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"
    changed, report = gt.patch_model(model), gt.model_report(model)
    served, left = set(report.served.values()), set(report.left.values())
    counts = ["built", *{f"{text.partition(',')[0]} served" for text in served}]
    counts += ["experts with their own gate"] * any("own gate" in text for text in served)
    counts += ["served" if changed else "unchanged"]
    remark = "; ".join([*sorted(served), *(f"left: {text}" for text in sorted(left))])
    if not changed:
        return counts, remark
    difference = worst_difference(loss_and_gradients(model), expected)
    return counts + ["DIFFERENT"] * (not difference <= TOLERANCE), f"{difference:.0e}; {remark}"


def main(chosen):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    totals = Counter()
    for family, builder in families().items():
        if not chosen or family in chosen:
            counts, remark = sweep(family, builder)
            totals.update(counts)
            print(f"{family}: {counts[-1]}; {remark}", flush=True)
    print(f"Transformers {transformers.__version__}: {dict(sorted(totals.items()))}")
    return totals["DIFFERENT"] > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
