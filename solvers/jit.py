"""Just-in-time compilation and its disk cache. No other module imports numba.

With `NUMBA_DISABLE_JIT=1` every decorator returns its function unchanged.
"""

import hashlib
import inspect
import os
import pickle
import sys
import threading
from collections import namedtuple
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from numba.extending import overload, overload_method, register_jitable
from platformdirs import user_cache_dir

from solvers.source_digest import compute_source_digest

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Division by zero gives infinity as in NumPy, which removes a test before every division.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Reference counting for the arrays inside named tuples would cost more than a round's arithmetic.
_NO_ALLOCATION = {**_OPTIONS, "_nrt": False}
_INLINE = {**_NO_ALLOCATION, "forceinline": True}
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_METHODS: dict[str, dict[type, Callable[..., Any]]] = {}
_RECORD_ARRAY_TYPES: dict[tuple[Any, ...], Any] = {}


def jit_kernel(function: Function) -> Function:
    """Compile a function that allocates no arrays: its caller passes in any workspace."""
    return _compile_with_cache(function, _NO_ALLOCATION)


def jit_nogil(function: Function) -> Function:
    """Compile a long-running `jit_kernel` that releases the GIL, so that SIGINT is handled.

    Short kernels keep the GIL, because reacquiring it among busy threads is slow.
    """
    return _compile_with_cache(function, {**_NO_ALLOCATION, "nogil": True})


def jit_inline(function: Function) -> Function:
    """Compile a `jit_kernel` that is inlined into each kernel that calls it."""
    return _compile_with_cache(function, _INLINE)


def jit_reassociate(function: Function) -> Function:
    """Compile a `jit_inline` kernel whose sums may be reordered, which lets LLVM vectorize them."""
    return _compile_with_cache(function, {**_INLINE, "fastmath": {"reassoc"}})


def jit_when_called(function: Function) -> Function:
    """Inline a function into the kernels that call it, and leave it plain Python otherwise.

    Use it for functions that may receive a user-defined policy, or that return views of arrays.
    """
    return cast(Function, register_jitable(**_INLINE)(function))


def jit_allocating(function: Function) -> Function:
    """Compile a function that allocates arrays. A `jit_kernel` cannot call it."""
    return _compile_with_cache(function, _OPTIONS)


def jit_methods(cls: Class) -> Class:
    """Let kernels call the public methods of the named tuple `cls`.

    Python still runs the same methods uncompiled. A method is compiled only when a kernel calls
    it. Its arguments are positional, and it cannot return a bare array.

    Raises:
        TypeError: Another class has a method of the same name with another number of arguments.
    """
    compute_source_digest(cls.__module__)  # Read the source now, before anything can edit it.
    for name, method in _get_public_methods(cls).items():
        _register_method(cls, name, method)
    return cls


def jit_by_argument_type(
    for_number: Callable[..., Any], for_tuple: Callable[..., Any]
) -> Callable[[Function], Function]:
    """Give a Python function two compiled implementations, chosen by its first argument's type.

    Args:
        for_number: What kernels call when the first argument is a number.
        for_tuple: What they call when it is a named tuple.
    """

    def register(function: Function) -> Function:
        @wraps(function)
        def select_implementation(first: Any, *_: Any) -> Callable[..., Any]:
            return for_number if isinstance(first, numba.types.Number) else for_tuple

        overload(function, strict=False, jit_options=_INLINE)(select_implementation)
        return function

    return register


class Compilable:
    """Base of the frozen dataclasses that users configure and kernels call, such as policies.

    Kernels cannot take a dataclass, so each subclass has a named tuple, `Compiled`, with the same
    fields and methods.
    """

    Compiled: ClassVar[type]

    def __init_subclass__(cls) -> None:
        # numba does not pass an empty tuple, so every named tuple has a padding field.
        fields = [*inspect.get_annotations(cls), "padding"]
        compiled = namedtuple(cls.__name__, fields, module=cls.__module__)  # type: ignore[misc]
        compiled.__qualname__ = f"{cls.__qualname__}.Compiled"
        for name, method in _get_public_methods(cls).items():
            setattr(compiled, name, method)
        cls.Compiled = jit_methods(compiled)


def to_kernel_argument(value: Any) -> Any:
    """Convert a `Compilable` to its named tuple, and return any other value unchanged."""
    if not isinstance(value, Compilable):
        return value
    compiled: Any = value.Compiled
    fields = (to_kernel_argument(getattr(value, name)) for name in compiled._fields[:-1])
    return compiled(*fields, padding=0)


def compile_kernel(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Return the machine code of a kernel for arguments of the same types as `examples`.

    The result bypasses numba's dispatch, which costs more than a round, and so checks no types.
    """
    if numba.config.DISABLE_JIT:
        return function
    dispatcher: Any = function
    return cast(Callable[..., Any], dispatcher.compile(tuple(map(_infer_type, examples))))


def bind_kernel(function: Callable[..., Any], first: Any, *examples: Any) -> Callable[..., Any]:
    """Return `compile_kernel(function, first, *examples)` with its first argument fixed.

    If `first` is a plain Python object, such as a user-defined policy, the kernel runs uncompiled.
    """
    first = to_kernel_argument(first)
    if not isinstance(first, tuple):
        return partial(inspect.unwrap(function), first)
    return partial(compile_kernel(function, first, *examples), first)


def call_kernel(function: Callable[..., Any], first: Any, *arguments: Any) -> Any:
    """Call a kernel, uncompiled if `first` is a plain Python object."""
    first = to_kernel_argument(first)
    return (function if isinstance(first, tuple) else inspect.unwrap(function))(first, *arguments)


def get_cache_directory() -> Path:
    """Return the directory of compiled kernels: `NUMBA_CACHE_DIR`, or the user's cache."""
    return Path(numba.config.CACHE_DIR or user_cache_dir("polytope-pricing")) / "kernels"


class _KernelCache(NullCache):  # type: ignore[misc]
    """One checksummed file for each kernel and signature, named by a digest of its inputs.

    numba's own cache ignores edits to other files, depends on the install path, and crashes on a
    corrupt file. Here a corrupt file is a cache miss, and an unwritable directory is ignored.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        module = function.__module__
        self._function_key = (
            (module, function.__qualname__, function.__code__.co_firstlineno),
            compute_source_digest(module),
            (sys.version_info[:2], numba.__version__, np.__version__),
            (int(numba.config.OPT), numba.config.BOUNDSCHECK),
        )

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            content = self._build_path(signature, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Its addresses are valid in this process only.
            return
        payload = dumps(result._reduce())
        path = self._build_path(signature, result.codegen)
        temporary_path = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _build_path(self, signature: Any, codegen: Any) -> Path:
        argument_types = [_describe_type(type_) for type_ in normalize_signature(signature)[0]]
        key = repr((self._function_key, argument_types, codegen.magic_tuple()))
        return get_cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"


def _infer_type(value: Any) -> Any:
    """Return `numba.typeof(value)`, memoized for record arrays, whose types are slow to build."""
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(_infer_type, value)), type(value))
    if not (type(value) is np.ndarray and value.dtype.names):
        return numba.typeof(value)
    key = (value.dtype, value.ndim, value.flags.num)
    if key not in _RECORD_ARRAY_TYPES:
        _RECORD_ARRAY_TYPES[key] = numba.typeof(value)
    return _RECORD_ARRAY_TYPES[key]


def _describe_type(type_: Any) -> Any:
    """Describe a numba type, including the source of any methods that a kernel may call on it."""
    if not isinstance(type_, numba.types.BaseTuple):
        return str(type_)
    classes = [
        (base.__module__, base.__qualname__, compute_source_digest(base.__module__))
        for base in getattr(type_, "instance_class", tuple).__mro__
        if issubclass(base, tuple) and base is not tuple
    ]
    return classes, getattr(type_, "fields", ()), [_describe_type(member) for member in type_]


def _compile_with_cache(function: Function, options: dict[str, Any]) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def _get_public_methods(cls: type) -> dict[str, Callable[..., Any]]:
    return {
        name: member
        for name, member in vars(cls).items()
        if inspect.isfunction(member) and not name.startswith("_")
    }


def _register_method(cls: type, name: str, method: Callable[..., Any]) -> None:
    # numba allows one template, with one signature, for each name, so it dispatches on the class.
    implementations = _METHODS.setdefault(name, {})
    for owner, other in implementations.items():
        if other.__code__.co_argcount != method.__code__.co_argcount:
            raise TypeError(f"{cls.__name__}.{name} must take as many arguments as {owner}'s.")
    if not implementations:

        @wraps(method)
        def select_implementation(self: Any, *_: Any) -> Callable[..., Any] | None:
            bases = getattr(self, "instance_class", tuple).__mro__
            return next((implementations[base] for base in bases if base in implementations), None)

        # Registered for all tuples, so that a named tuple's field of the same name has precedence.
        register = overload_method(numba.types.BaseTuple, name, strict=False, jit_options=_INLINE)
        register(select_implementation)
    implementations[cls] = method
