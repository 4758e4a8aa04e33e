"""Saves what users may have stored, with the installed gradkit, in a folder named for its version.

Run it once for each release, with that release installed. Never run it again for an old one: the
point of the files is that they were written by code that has since changed.
"""

import subprocess
import sys
from pathlib import Path

import saved_models
import torch

import gradkit
import gradkit.torch as gt


def save_program(module, path):
    program = torch.export.export(module, module.inputs())
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    torch.export.save(program, path)


def main():
    folder = Path(__file__).parent / gradkit.__version__
    folder.mkdir()
    save_program(saved_models.Forwards(), folder / "forwards.pt2")
    save_program(saved_models.Backwards(), folder / "backwards.pt2")
    save_program(saved_models.FusedForwards(), folder / "fused.pt2")

    model = saved_models.model(gt.SwiGLU(dim=0))
    assert gt.patch_model(model) == ["0", "1"]
    torch.save(model, folder / "patched_model.pt")
    # A traced module's pickle imports each function from the module that defines it.
    torch.save(torch.fx.symbolic_trace(model), folder / "traced_model.pt")
    torch.save(torch.fx.symbolic_trace(saved_models.Forwards()), folder / "traced_forwards.pt")
    torch.save(torch.fx.symbolic_trace(saved_models.FusedForwards()), folder / "traced_fused.pt")

    model = saved_models.gelu_model(gt.Gated(dim=0, activation="gelu"))
    assert gt.patch_model(model) == ["0", "1"]
    torch.save(model, folder / "patched_gelu_model.pt")
    torch.save(torch.fx.symbolic_trace(model), folder / "traced_gelu_model.pt")

    bench = "bench --suite main,steps --rounds 1 --scale 0.01 --peers eager p=1 swiglu --json"
    subprocess.run(
        [sys.executable, "-m", "gradkit", *bench.split(), folder / "bench.json"], check=True
    )


if __name__ == "__main__":
    main()
