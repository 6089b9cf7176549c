"""Calls Tenon's ops and runs its models on PyTorch tensors, through the public C ABI and DLPack.

    values, counts = tenon.call("unique", x, return_counts=True)
    outputs = tenon.Model("model.onnx", device="cuda").run({"input_ids": ids})

The library is the one that TENON_LIBRARY names, or else bazel-bin/libtenon.so.
"""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

Attribute = bool | int | float | str | Sequence[float] | None

_MAX_RANK, _MAX_OUTPUTS, _MAX_OPTIONS_SIZE = 8, 8, 256
_CPU, _CUDA = 1, 2
_BOOL, _INT, _FLOAT, _PAIR, _CHOICE, _INTS, _FLOATS = range(1, 8)
_LEGACY_STREAM = 1
_CAPSULE, _USED_CAPSULE = b"dltensor_versioned", b"used_dltensor_versioned"


class Error(RuntimeError):
    """A call that Tenon refused or failed. The text is Tenon's message."""


class _Device(ctypes.Structure):
    _fields_ = [("type", c_int), ("index", c_int)]


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("storage", c_void_p),
        ("device", _Device),
        ("dtype", c_int),
        ("rank", c_int),
        ("shape", c_int64 * _MAX_RANK),
        ("strides", c_int64 * _MAX_RANK),
    ]


class _RequestOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("device", _Device),
        ("stream", c_void_p),
        ("memory_budget", c_size_t),
    ]


class _RuntimeOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("log_and_limits", c_void_p * 4),
        ("cpu_only", c_bool),
        ("switches", c_bool * 3),
        ("profiling", c_int * 3),
        ("sole_cuda_user", c_bool),
        ("cpu_threads", ctypes.c_uint32),
        ("submit_work_and_context", c_void_p * 2),
        ("portable_kernels", c_bool),
        ("no_cudnn", c_bool),
    ]


class _ModelOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("device", _Device),
        ("data_folder", c_char_p),
        ("disabled_passes", c_char_p),
        ("dump_and_progress", c_void_p * 3),
        ("precision", c_char_p),
    ]


class _Port(ctypes.Structure):
    _fields_ = [("struct_size", c_size_t), ("name", c_char_p)]


class _Tally(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("count", c_int64)]


class _Summary(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("counts_and_opset", c_int * 3),
        ("weight_bytes", c_size_t),
        *((name, POINTER(_Tally)) for name in ("file_ops", "passes", "ops")),
    ]


class _List(ctypes.Structure):
    _fields_ = [("items", c_void_p), ("count", c_int64)]


class _Value(ctypes.Union):
    _fields_ = [
        ("flag", c_bool),
        ("integer", c_int64),
        ("real", c_double),
        ("pair", c_int64 * 2),
        ("choice", c_char_p),
        ("list", _List),
    ]


class _NamedValue(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("type", c_int), ("value", _Value)]


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_pointer = _python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_rename_capsule = _python_function("PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)
_new_capsule = _python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)


@functools.cache
def library() -> ctypes.CDLL:
    path = os.environ.get("TENON_LIBRARY")
    loaded = ctypes.CDLL(path or str(Path(__file__).parents[2] / "bazel-bin" / "libtenon.so"))
    loaded.tenon_error_message.restype = c_char_p
    loaded.tenon_model_output_at.restype = POINTER(_Port)
    loaded.tenon_model_summarize.restype = POINTER(_Summary)
    loaded.tenon_enable_amx()
    return loaded


def check(status: int) -> None:
    if status != 0:
        raise Error(library().tenon_error_message().decode(errors="replace"))


@functools.cache
def runtime(threads: int = 0, switches: tuple[str, ...] = ()) -> c_void_p:
    """One for each number of threads and list of options to turn on, such as "no_cudnn"."""
    made = c_void_p()
    options = _RuntimeOptions(
        ctypes.sizeof(_RuntimeOptions), cpu_threads=threads, **dict.fromkeys(switches, True)
    )
    check(library().tenon_runtime_create(byref(options), byref(made)))
    return made


def _runtime() -> c_void_p:
    return runtime(0, ())


def load_plugin(path: str | Path) -> None:
    """Registers a plugin's ops, for calls and for models with the default number of threads."""
    check(library().tenon_plugin_load(_runtime(), os.fsencode(path)))


def _stream_of(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) or _LEGACY_STREAM


@contextmanager
def request(
    device: torch.device, of: c_void_p | None = None, budget: int = 0
) -> Iterator[c_void_p]:
    """A request on the device, and on a GPU on PyTorch's current stream."""
    options = _RequestOptions(ctypes.sizeof(_RequestOptions), _Device(_CPU, 0), None, budget)
    if device.type == "cuda":
        options.device = _Device(_CUDA, device.index or 0)
        options.stream = _stream_of(device)
    handle = c_void_p()
    check(library().tenon_request_begin(of or _runtime(), byref(options), byref(handle)))
    try:
        yield handle
    finally:
        library().tenon_request_end(handle)


def from_torch(tensor: torch.Tensor, cleanup: ExitStack) -> Any:
    capsule = tensor.detach().__dlpack__(max_version=(1, 0))
    imported = _Tensor()
    managed = c_void_p(_capsule_pointer(capsule, _CAPSULE))
    check(library().tenon_tensor_from_dlpack(managed, byref(imported)))
    _rename_capsule(capsule, _USED_CAPSULE)
    cleanup.callback(library().tenon_tensor_release, byref(imported))
    return ctypes.pointer(imported)


def to_torch(tensor: Any) -> torch.Tensor:
    """Shares the tenon_tensor that the argument points to."""
    managed = c_void_p()
    device = ctypes.cast(tensor, POINTER(_Tensor)).contents.device
    stream = _stream_of(torch.device("cuda", device.index)) if device.type == _CUDA else None
    check(library().tenon_tensor_to_dlpack_with_stream(tensor, c_void_p(stream), byref(managed)))
    return from_dlpack(_new_capsule(managed, _CAPSULE, None))


def _int64(op: str, name: str, value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise Error(f"{op}: {name} is {value}, which overflows int64")
    return value


def _named_value(op: str, name: str, value: Attribute) -> _NamedValue:
    if isinstance(value, bool):
        kind, held = _BOOL, _Value(flag=value)
    elif isinstance(value, int):
        kind, held = _INT, _Value(integer=_int64(op, name, value))
    elif isinstance(value, float):
        kind, held = _FLOAT, _Value(real=value)
    elif isinstance(value, str):
        kind, held = _CHOICE, _Value(choice=value.encode())
    elif isinstance(value, Sequence) and all(type(item) is int for item in value):
        integers = (c_int64 * len(value))(*(_int64(op, name, int(item)) for item in value))
        kind, held = _INTS, _Value(list=_List(ctypes.cast(integers, c_void_p), len(value)))
    elif isinstance(value, Sequence) and all(type(item) in (int, float) for item in value):
        reals = (c_double * len(value))(*map(float, value))
        kind, held = _FLOATS, _Value(list=_List(ctypes.cast(reals, c_void_p), len(value)))
    else:
        raise Error(f"{op}: {name} is {value!r}, but must be a bool, a number, a string or a list")
    return _NamedValue(name.encode(), kind, held)


class Prepared:
    """One call with its arguments converted, so that `run` is the C call and nothing more."""

    def __init__(
        self,
        cleanup: ExitStack,
        op: str,
        inputs: Sequence[torch.Tensor | None],
        attributes: Mapping[str, Attribute],
    ) -> None:
        values = [_named_value(op, *item) for item in attributes.items() if item[1] is not None]
        handle, options = c_void_p(), (c_double * (_MAX_OPTIONS_SIZE // 8))()
        check(library().tenon_op_find(_runtime(), op.encode(), byref(handle)))
        self._named = (_NamedValue * len(values))(*values)  # The options point into these.
        check(library().tenon_op_parse_options(handle, self._named, len(values), options))
        gpus = [x.device for x in inputs if x is not None and x.is_cuda]
        self.request = cleanup.enter_context(request(gpus[0] if gpus else torch.device("cpu")))
        given: list[Any] = [None if x is None else from_torch(x, cleanup) for x in inputs]
        self._outputs = [ctypes.pointer(_Tensor()) for _ in range(_MAX_OUTPUTS)]
        cleanup.callback(self.release)
        self.run = functools.partial(
            library().tenon_op_call,
            self.request,
            handle,
            (POINTER(_Tensor) * len(given))(*given),
            len(given),
            options,
            (POINTER(_Tensor) * _MAX_OUTPUTS)(*self._outputs),
            _MAX_OUTPUTS,
        )

    def results(self) -> list[torch.Tensor]:
        check(library().tenon_request_wait(self.request))
        return [to_torch(output) for output in self._outputs if output.contents.storage]

    def release(self) -> None:
        """Drops the outputs, so that the next run allocates them again."""
        for output in self._outputs:
            library().tenon_tensor_release(output)


def call(op: str, /, *inputs: torch.Tensor | None, **attributes: Attribute) -> list[torch.Tensor]:
    """Runs an op without copying its inputs, waits, and returns the outputs that it produced.

    It runs on the GPU if any input is there. An attribute that is None keeps its default.
    """
    with ExitStack() as cleanup:
        prepared = Prepared(cleanup, op, inputs, attributes)
        check(prepared.run())
        return prepared.results()


def _names(names: Sequence[str]) -> Any:
    return (c_char_p * len(names))(*map(os.fsencode, names))


class Model:
    """An ONNX file, or its bytes, loaded for one device. Any thread may run it."""

    def __init__(
        self,
        path: str | Path | bytes,
        device: str = "cpu",
        threads: int | None = None,
        precision: str | None = None,
        disabled_passes: str = "",
        switches: tuple[str, ...] = (),
    ) -> None:
        self._device, self._handle = torch.device(device), c_void_p()
        self._runtime = runtime(threads or 0, switches)
        place = _Device(_CUDA if self._device.type == "cuda" else _CPU, self._device.index or 0)
        options = _ModelOptions(ctypes.sizeof(_ModelOptions), place, None, disabled_passes.encode())
        options.precision = precision.encode() if precision is not None else None
        rest = (byref(options), byref(self._handle))
        if isinstance(path, bytes):
            check(library().tenon_model_parse(self._runtime, path, c_size_t(len(path)), *rest))
        else:
            check(library().tenon_model_load(self._runtime, os.fsencode(path), *rest))
        weakref.finalize(self, library().tenon_model_destroy, self._handle)
        ports = (library().tenon_model_output_at(self._handle, i) for i in itertools.count())
        self.outputs = [os.fsdecode(port[0].name) for port in itertools.takewhile(bool, ports)]
        self.weight_bytes = int(library().tenon_model_summarize(self._handle)[0].weight_bytes)

    def tally(self, kind: str) -> dict[str, int]:
        """The counts of its "file_ops", of its "passes", or of the "ops" that are left."""
        items = getattr(library().tenon_model_summarize(self._handle)[0], kind)
        listed = itertools.takewhile(lambda x: x.name, (items[i] for i in itertools.count()))
        return {item.name.decode(): item.count for item in listed}

    def why_rows_mix(self, inputs: Mapping[str, torch.Tensor]) -> str:
        """Why such requests could not be joined, or "". The inputs are in the model's order."""
        with ExitStack() as cleanup:
            handle = cleanup.enter_context(request(self._device, self._runtime))
            given = (_Tensor * len(inputs))(*(from_torch(x, cleanup)[0] for x in inputs.values()))
            try:
                check(library().tenon_model_check_rows(handle, self._handle, given, len(given)))
            except Error as error:
                return str(error)
        return ""

    @contextmanager
    def bound(
        self, inputs: Mapping[str, torch.Tensor], budget: int = 0
    ) -> Iterator[tuple[Callable[[], None], Any]]:
        """A function that runs the model and waits, and the outputs that it then allocates."""
        with ExitStack() as cleanup:
            handle = cleanup.enter_context(request(self._device, self._runtime, budget))
            given = (_Tensor * len(inputs))(*(from_torch(x, cleanup)[0] for x in inputs.values()))
            made = (_Tensor * len(self.outputs))()
            for output in made:
                cleanup.callback(library().tenon_tensor_release, byref(output))
            arguments = (
                _names(list(inputs)),
                given,
                len(given),
                _names(self.outputs),
                made,
                len(made),
            )

            def run() -> None:
                check(library().tenon_model_run_by_name(handle, self._handle, *arguments))
                check(library().tenon_request_wait(handle))

            yield run, made

    def run(self, inputs: Mapping[str, torch.Tensor], budget: int = 0) -> dict[str, torch.Tensor]:
        """Waits, and returns the outputs in the model's order, on its device."""
        with self.bound(inputs, budget) as (run, made):
            run()
            return {name: to_torch(ctypes.pointer(made[i])) for i, name in enumerate(self.outputs)}
