"""`gradkit info` and `gradkit demo`, and what all subcommands share."""

import os
import re
import subprocess
import sys

import pytest

import gradkit
from gradkit import _native
from gradkit._cli import main
from support import run_python, using_threads


def test_info_names_the_version_instruction_sets_and_threads(capsys):
    with using_threads(3):
        assert main(["info"]) == 0
    facts = dict(re.split(r":\s+", line) for line in capsys.readouterr().out.splitlines())
    assert "never run on a GPU" in facts.pop("GPU")
    assert facts == {
        "version": gradkit.__version__,
        "instruction set": _native.active_isa(),
        "available": ", ".join(_native.available_isas()),
        "threads": "3",
    }


@pytest.mark.parametrize("command", ["info", "demo", "bench"])
def test_a_bad_instruction_set_is_one_line(command):
    done = subprocess.run(
        [sys.executable, "-m", "gradkit", command],
        env={**os.environ, "GRADKIT_ISA": "mmx"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"gradkit: GRADKIT_ISA is 'mmx'; expected .*generic.*\n", done.stderr)


def test_no_subcommand_shows_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: gradkit" in capsys.readouterr().err


def test_demo_measures_each_family_with_no_optional_package():
    output = run_python(
        """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "matplotlib", "scipy"]))
        from gradkit._cli import main
        sys.exit(main(["demo", "--rounds", "1"]))
        """
    )
    rows = re.findall(r"^(\w+) .* (\S+e-\d+) +([\d.]+)% .* [\d.]+x$", output, re.MULTILINE)
    operators, errors, shares = zip(*rows, strict=True)
    assert " ".join(operators) == (
        "grouped_bias_add_grad swiglu_grad unfold_grad cdist_backward gated col2im knn chamfer "
        "softmin kernel_sum"
    )
    assert all(0 < float(error) < 1e-5 for error in errors)
    assert all(0 < float(share) <= 100 for share in shares)
