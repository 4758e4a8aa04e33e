"""The optional packages, which may be missing or broken."""

import importlib
from functools import cache

from gradkit._bench.rows import UnavailableError, summary


@cache
def absence(package: str) -> str | None:
    """Import a package, or say why that cannot be done."""
    try:
        importlib.import_module(package)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            return f"missing: {package} is not installed"
        return f"failed: {summary(error)}"
    return None


def require(package: str) -> None:
    if reason := absence(package):
        raise UnavailableError(reason)
