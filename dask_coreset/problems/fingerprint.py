"""A digest of the user's code and the values that it reads, which is the same in any process."""

from __future__ import annotations

import sys
import sysconfig
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from dask.tokenize import TokenizationError, tokenize


def fingerprint(value: Any) -> str:
    return str(tokenize(_contents(value, ())))[:16]


def _contents(value: Any, within: tuple[int, ...]) -> Any:
    """Dask would take the user's functions and classes by name, and so miss an edit. This spells them out."""
    if id(value) in within:
        return None
    inside = partial(_contents, within=(*within, id(value)))
    if isinstance(value, list | tuple):
        return [inside(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, dict):
        return inside(list(value.items()))
    if isinstance(value, partial):
        return inside([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return inside([value.__func__, value.__self__])
    if isinstance(value, CodeType):  # without the file and the line numbers
        return inside([value.co_code, value.co_consts, value.co_names])
    if isinstance(value, FunctionType) and not _is_installed(value.__module__):
        return inside([value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value)])
    if isinstance(value, type) and not _is_installed(value.__module__):
        return inside([value.__bases__, [each for each in vars(value).items() if not each[0].startswith("__")]]) + [
            inside(vars(value).get(name)) for name in ("__init__", "__call__")
        ]
    if isinstance(value, ModuleType):
        return value.__name__
    if not _is_installed(type(value).__module__):
        return inside([type(value), getattr(value, "__dict__", None)])
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # SciPy's distributions hold the global generator's state
        return inside([type(value.dist), value.args, value.kwds])
    try:
        return tokenize(value, ensure_deterministic=True)
    except TokenizationError:  # such as a lock, which says nothing about the problem
        return type(value).__qualname__


def _variables(function: FunctionType) -> list[Any]:
    """The values that a function reads from its closure, its module and the user's other modules."""
    names = sorted(_names(function.__code__))
    read = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            read.append(cell.cell_contents)
    modules = [vars(item) for item in read if isinstance(item, ModuleType) and not _is_installed(item.__name__)]
    return read + [module[name] for module in modules for name in names if name in module]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(item) for item in code.co_consts if isinstance(item, CodeType)))


def _is_installed(module: str | None) -> bool:
    top = (module or "__main__").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = top != "__main__" and file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
    return installed or top in sys.stdlib_module_names or top == "dask_coreset"
