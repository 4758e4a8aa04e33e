"""Whatever is public stays supported, so a change to it must be meant.

After such a change: python tests/test_public_surface.py > tests/public_surface.txt
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import gradkit

MODULES = ("gradkit", "gradkit.aclnn", "gradkit.jax", "gradkit.reference", "gradkit.torch")


def bare_signature(function):
    """Without annotations, whose spelling changes with the frameworks' versions."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def describe(name, value):
    if inspect.isclass(value):
        own = vars(value)
        yield f"class {name}{bare_signature(value) if '__init__' in own else ''}"
        for member in sorted({*own, *inspect.get_annotations(value)}):
            if member in ("__enter__", "__exit__") or not member.startswith("_"):
                is_method = inspect.isfunction(own.get(member))
                yield f"{name}.{member}{bare_signature(own[member]) if is_method else ''}"
    elif callable(value):
        yield f"{name}{bare_signature(value)}"
    else:
        yield f"{name} = {value!r}"


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def test_names_and_signatures():
    assert (
        list(surface()) == Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    )


def test_every_other_module_is_private():
    found, packages = {"gradkit"}, [gradkit]
    for package in packages:
        for _, name, is_package in pkgutil.iter_modules(package.__path__):
            if not name.startswith("_"):
                found.add(f"{package.__name__}.{name}")
                if is_package:
                    packages.append(importlib.import_module(f"{package.__name__}.{name}"))
    assert found == set(MODULES)


@pytest.mark.parametrize("name", MODULES)
def test_every_other_definition_is_private(name):
    module = importlib.import_module(name)
    defined_within = {
        attribute
        for attribute, value in vars(module).items()
        if getattr(value, "__module__", "").startswith(name) and not attribute.startswith("_")
    }
    assert defined_within <= set(module.__all__)


if __name__ == "__main__":
    print(*surface(), sep="\n")
