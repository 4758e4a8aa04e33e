"""What gradkit takes from PyTorch: private names in one module, and no compiler for eager code."""

import ast
import importlib
import re
import sys
from pathlib import Path

import pytest
import torch
from torch_cases import ONE_OF_EACH, randn, value_and_gradients

import gradkit
import gradkit.torch as gt
from support import run_isolated

ROOT = Path(gradkit.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    """Those of any object but `self` and what came from gradkit: a tensor may have any name."""
    nodes = list(ast.walk(ast.parse(source)))
    imported, own = [], {"self", "cls", "gradkit"}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
            if node.module.startswith("gradkit"):
                own |= {alias.asname or alias.name for alias in node.names}
    from_torch = [path for path in imported if path.split(".")[0] == "torch"]
    if not from_torch:
        return []
    found = [path for path in from_torch if any(map(is_private, path.split(".")))]
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) not in own:
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Constant) and re.match(r"torch(\.\w+)*\._[^_]", str(node.value)):
            found.append(node.value)
    return found


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch._C import Tag",
        "from torch.autograd.function import _SingleLevelFunction",
        "import torch; torch._C.Tag",
        "from torch import Tensor; x._is_view()",
        "import torch; sys.modules['torch._dynamo']",
    ],
)
def test_the_search_finds_a_private_name(source):
    assert len(private_names(source)) == 1


def test_one_module_has_all_the_private_names():
    found = {path.relative_to(ROOT): private_names(path.read_text()) for path in ROOT.rglob("*.py")}
    assert found.pop(Path("_torch_private.py"))
    assert {path: names for path, names in found.items() if names} == {}


@pytest.fixture
def import_again(monkeypatch):
    """Imports fail before they define an operator, so they can be tried in this process."""
    for name in list(sys.modules):
        if re.match(r"gradkit\.(torch|_torch_private|_frameworks\.torch)", name):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(gradkit, "_torch_private", gradkit._torch_private)
    monkeypatch.setattr(gradkit._frameworks, "torch", gradkit._frameworks.torch)
    return importlib.import_module


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_dispatch_keys"),
        (torch.autograd.function, "_SingleLevelFunction"),
        (torch.compiler, "_is_exporting_flag"),
        (torch.library, "get_kernel"),
    ],
)
def test_a_missing_name_is_explained_at_import(owner, name, monkeypatch, import_again):
    monkeypatch.delattr(owner, name)
    message = f"PyTorch 2.9 to 2.14; PyTorch {torch.__version__} has no {owner.__name__}.{name}"
    with pytest.raises(ImportError, match=re.escape(message)):
        import_again("gradkit.torch")
    assert import_again("gradkit._frameworks.torch").describe(torch.ones(2)) == ((2,), "float32")


def test_the_top_level_functions_explain_theirs(monkeypatch, import_again):
    monkeypatch.delattr(torch._C, "_is_tracing")
    with pytest.raises(ImportError, match=r"2\.9 to 2\.14; .* has no torch\._C\._is_tracing$"):
        import_again("gradkit._frameworks.torch")


def loaded_compilers():
    return sorted({"torch._dynamo", "torch._inductor", "triton"} & set(sys.modules))


class Distances(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        distances = torch.cdist(torch.full((26, 2), 4096.0), torch.tensor([[4096.75, 4097.0]]))
        return distances[0, 0].item(), loaded_compilers()


class Mlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.both, self.down = torch.nn.Linear(3, 4), torch.nn.Linear(2, 3)

    def forward(self, x):
        gate, up = self.both(x).chunk(2, -1)
        return self.down(torch.nn.functional.silu(gate) * up)


def run_eager_calls():
    def step(name):
        assert loaded_compilers() == [], name

    step("import")
    gradkit.swiglu(torch.ones(4))
    for case in ONE_OF_EACH:
        inputs = case.inputs()
        value_and_gradients(case.ours, inputs)
        case.ours(*[tensor.mul(1j).conj().imag for tensor in inputs])  # Through the dispatcher.
        torch.vmap(case.ours)(*case.inputs(batch=(2,)))
        with torch.autocast("cpu"):
            value_and_gradients(case.ours, inputs)
        step(case.name)
    mlp = Mlp().double()
    assert gt.patch_model(mlp) == [""]
    with gt.patch() as patch:
        value_and_gradients(lambda x: torch.cdist(mlp(x.unfold(0, 3, 2)), x[None, :3]), [randn(9)])
        step("patches")
        loader = torch.utils.data.DataLoader(
            Distances(), batch_size=None, num_workers=2, multiprocessing_context="fork"
        )
        assert list(loader) == [[1.25, []]] * 2
    assert patch.counts["cdist"].gradkit == patch.counts["unfold_backward"].gradkit == 1
    step("undo")


def test_eager_calls_import_no_compiler():
    run_isolated(run_eager_calls, cwd=Path(__file__).parent)
