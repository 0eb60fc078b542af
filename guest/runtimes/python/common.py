"""What the hooks for NumPy and PyTorch have in common.

These modules are not in sys.modules. Each finds `_ramet` and `common` among its globals.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import _ramet


class KeptAlive:
    """Keeps objects that allow no weak reference, by id, until nothing else refers to them."""

    def __init__(self, release: Callable[[Any], object]) -> None:
        self.items: dict[int, tuple[Any, int]] = {}
        self.release = release
        self.limit = 64
        # Even while the interpreter ends, a listed address must not be freed.
        _ramet.keep_for_ever(self.items)

    def add(self, key: object, value: object, number: int = 0) -> None:
        self.items[id(key)] = (value, number)
        if len(self.items) > self.limit:
            self.sweep()

    def sweep(self) -> None:
        unused = (object(), 0)
        for key, item in self.items.copy().items():
            value, spare = item[0], unused[0]
            if sys.getrefcount(value) <= sys.getrefcount(spare) and self.items.get(key) is item:
                self.items.pop(key, None)
                self.release(value)
        self.limit = 2 * len(self.items) + 64


def wrap(kind: type, name: str, replacement: Callable[..., Any]) -> None:
    """Replaces a method. `replacement` gets the original method, then the caller's arguments."""
    original = getattr(kind, name, None)

    def method(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if original:
        method.__dict__["__wrapped__"] = original
        method.__name__, method.__doc__ = name, original.__doc__
        _ramet.patch(kind, name, method)


def after_loading(library: int, created: object) -> None:
    """Arranges to hook the library once `created`, its module that is still empty, has run."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "module_from_spec":
        frame = frame.f_back
    spec = frame and frame.f_locals.get("spec")
    if not spec or spec.name != vars(created)["__name__"] or not spec.has_location:
        return  # not the real library, but a mock with its name
    loader = spec.loader
    execute = loader.exec_module
    inherited = "exec_module" not in vars(loader)

    def exec_module(module: Any) -> None:
        if module is not created:  # a loader may serve many modules
            execute(module)
            return
        loader.exec_module = execute
        if inherited:
            del loader.exec_module
        since = _ramet.generation()
        execute(module)
        try:
            _ramet.load_hook(library).hook(module, since)
        except Exception:
            _ramet.mark(library, _ramet.FAILED)
        else:
            _ramet.mark(library, _ramet.HOOKED)

    loader.exec_module = exec_module
