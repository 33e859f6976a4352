"""One call of matmul as one of gemmd's products."""

import numbers
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

import numpy
from numpy.typing import ArrayLike

from . import _host, _labels, _native, _types
from ._connection import Connection
from ._errors import warn
from ._geometry import SCALES, geometry_of
from ._handle import Handle
from ._host import Place
from ._layout import Layout, Shape
from ._remote import PendingArray, RemoteArray
from ._types import Array, TypeLike


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


OperandLike = ArrayLike | SupportsDLPack | RemoteArray | PendingArray
Operand = Array | RemoteArray

_ACTIVATIONS = (None, "relu", "gelu", "silu", "gelu_erf")
PRIORITIES = ("low", "normal", "high")


class Options(TypedDict, total=False):
    """See `Client.matmul`."""

    alpha: complex
    beta: complex | None
    c: OperandLike | None
    bias: OperandLike | None
    scale_a: OperandLike | None
    scale_b: OperandLike | None
    activation: Literal["relu", "gelu", "silu", "gelu_erf"] | None
    dtype: TypeLike | None
    out_dtype: TypeLike | None
    tf32: bool
    priority: Literal["low", "normal", "high"]
    timeout: float | None
    reproducible: bool


class Request(NamedTuple):
    """gemm::MultiplyOptions with the operands, for the native module."""

    a: Place
    b: Place
    c: Place | None
    bias: Place | None
    scale_a: Place | float | None
    scale_b: Place | float | None
    conjugate_a: bool
    conjugate_b: bool
    alpha: complex
    beta: complex | None
    activation: int
    compute_type: str | None
    result_type: str
    tf32: bool
    priority: int
    timeout_ns: int | None
    reproducible: bool
    name: str
    array_shape: Shape | None


class Product:
    """Checks a call, and makes its `request`. The result is to be stored as `name`, if any.

    One that has a name or is `in_order` lies in C order, as any client would expect to find it.
    """

    def __init__(
        self, a: OperandLike, b: OperandLike, options: Options, name: str, in_order: bool = False
    ) -> None:
        check_options(options)
        given = {"a": a, "b": b} | {role: options.get(role) for role in ("c", "bias", *SCALES)}
        labels = {role: _labels.of(x) for role, x in given.items()}
        given = {
            role: x._operand() if isinstance(x, PendingArray) else x for role, x in given.items()
        }
        operands = {role: as_operand(role, given[role]) for role in ("a", "b")}
        dtype, out_dtype = options.get("dtype"), options.get("out_dtype")
        dtype = None if dtype is None else _types.checked("dtype", dtype)
        out_dtype = None if out_dtype is None else _types.checked("out_dtype", out_dtype)
        types: tuple[_types.DType, ...] = (operands["a"].dtype, operands["b"].dtype)
        scales = {role: as_scale(role, given[role]) for role in SCALES if given[role] is not None}
        factors = _types.resolve(types, None, None)[0] if dtype is None else dtype
        integral = _types.kind(factors) in "biu"
        dequantizes = integral and any(map(_is_floating, scales.values()))
        resolve = _types.resolve_dequantized if dequantizes else _types.resolve
        for role, scale in scales.items():
            if not isinstance(scale, int | float):
                operands[role] = scale
                types += (scale.dtype,) if integral and not dequantizes else ()
        for role in ("c", "bias"):
            if type(added := given[role]) in (bool, int, float, complex):
                weak = _types.of_python_number(added, resolve(types, dtype, None)[1])
                held = _types.sum_type(weak)
                if dequantizes and out_dtype is not None and numpy.can_cast("float64", out_dtype):
                    held = numpy.promote_types(held, "float64")
                operands[role] = numpy.array(added, held)
                types += (weak,)
            elif added is not None:
                term = as_operand(role, added)
                operands[role] = term._resolved() if isinstance(term, RemoteArray) else term
                types += (operands[role].dtype,)
        self._compute, self.dtype = resolve(types, dtype, out_dtype)
        layouts = tuple((role, _layout_of(operand)) for role, operand in operands.items())
        self.geometry = geometry_of(layouts, in_order or bool(name))
        self.labels = _labels.of_product(labels, operands["a"].ndim, operands["b"].ndim)

        self._copied: list[Array] = []
        places = {role: self._place(role, operand) for role, operand in operands.items()}
        carriers = [_types.TYPES[place.spec.type] for place in places.values()]
        compute, self.carrier = _types.on_server(
            self._compute, self.dtype, carriers, places[self.geometry.left].spec.cols
        )
        sent = {role: x for role, x in scales.items() if isinstance(x, int | float)} | places
        beta, timeout = options.get("beta"), options.get("timeout")
        self.request = Request(
            places[self.geometry.left],
            places[self.geometry.right],
            places.get("c"),
            places.get("bias"),
            sent.get(f"scale_{self.geometry.left}"),
            sent.get(f"scale_{self.geometry.right}"),
            conjugate_a=_conjugates(operands[self.geometry.left], places[self.geometry.left]),
            conjugate_b=_conjugates(operands[self.geometry.right], places[self.geometry.right]),
            alpha=_number("alpha", options.get("alpha", 1)),
            beta=None if beta is None else _number("beta", beta),
            activation=choice("activation", options.get("activation"), _ACTIVATIONS),
            compute_type=None if dequantizes else _types.NAMES[compute],
            result_type=_types.NAMES[self.carrier],
            tf32=bool(options.get("tf32")),
            priority=choice("priority", options.get("priority", "normal"), PRIORITIES),
            timeout_ns=None if timeout is None else nanoseconds("timeout", timeout),
            reproducible=bool(options.get("reproducible")),
            name=name,
            array_shape=self.geometry.shape if name else None,
        )
        if self.carrier != self.dtype:
            self._check_carried()

    def fetch(self, connection: Connection) -> Any:
        data = connection.call(_native.Client.multiply, self.request)
        return unpack(data, self.geometry.result, self.carrier, self.dtype)

    def fetch_into(self, connection: Connection, out: object) -> None:
        if not isinstance(out, numpy.ndarray):
            raise TypeError(
                f"out must be a numpy.ndarray or a PyTorch tensor, not {type(out).__name__}"
            )
        if not out.flags.writeable:
            raise ValueError("out is read-only")
        _types.check_cast("the result", self.dtype, out.dtype)
        self.geometry.check_output(out.shape)
        if place := self._place_in(out):
            connection.call(_native.Client.multiply_into, self.request, place)
        else:
            numpy.copyto(out, self.fetch(connection), casting="unsafe")

    def keep(self, connection: Connection) -> Handle:
        stored = connection.call(_native.Client.multiply_and_keep, self.request)
        return Handle(connection, stored, self.request.name)

    def submit(
        self, connection: Connection, durable: bool = False, request_id: str = ""
    ) -> _native.Job:
        """The daemon keeps the result's shape if it can, for a process that has only the id."""
        request = self.request
        if self.geometry.result.is_packed():
            request = request._replace(array_shape=self.geometry.shape)
        return connection.call(_native.Client.submit, request, durable, request_id)

    def _place_in(self, out: Array) -> Place | None:
        """Where the client can write the result straight to `out`."""
        if not out.dtype == self.dtype == self.carrier or out.shape != self.geometry.shape:
            return None
        if not _host.has_whole_strides(out):
            return None
        # An input must be whole after a failure, and the client cannot see that out is one.
        if any(numpy.may_share_memory(out, operand) for operand in self._copied):
            return None
        layout, groups = self.geometry.arrange("out", _host.layout_of(out))
        spec = layout.spec(self.request.result_type, groups)
        return Place(_host.address_of(out), spec, out) if spec else None

    def _place(self, role: str, operand: Operand) -> Place:
        layout, groups = self.geometry.arranged[role]
        if isinstance(operand, RemoteArray):
            spec = self.geometry.spec_of(role, _types.NAMES[operand._carrier])
            usable = operand._exact or _types.low_bits_suffice(operand.dtype, self._compute)
            if spec and usable:
                return Place(operand._stored, spec)
            cause = "with these strides" if usable else f"as {operand.dtype} in this product"
            warn(f"{role} is fetched and sent again, since gemmd cannot read it {cause}")
            operand = operand._fetch()
            layout, _ = self.geometry.arrange(role, _host.layout_of(operand))
        view, groups = _host.regroup(operand, layout, groups)
        place = _host.place_of(_types.to_carrier(view, self._compute), groups)
        if place.owner is not None and not numpy.may_share_memory(place.owner, operand):
            self._copied.append(operand)
        return place

    def _check_carried(self) -> None:
        """gemmd's result is right only in its low bits, or only in being 0 or not."""
        request = self.request
        scaled = request.alpha != 1 or request.beta not in (None, 0, 1)
        scaled |= any(isinstance(x, int) and x != 1 for x in (request.scale_a, request.scale_b))
        for refused, what in (
            (request.activation, "an activation"),
            (request.name, "a name"),
            (scaled and self.dtype.kind == "b", "alpha or beta, or a number as a scale"),
        ):
            if refused:
                raise TypeError(
                    f"a product of the type {self.dtype} cannot have {what}; "
                    f"pass dtype={self.carrier.name!r} or a floating-point type"
                )


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no keyword argument {min(unknown)!r}")


def unpack(data: Array, layout: Layout, carrier: _types.DType, dtype: _types.DType) -> Any:
    """A result's bytes as numpy.matmul would give them: an array in C order, or a scalar."""
    array = _types.from_carrier(_host.from_bytes(data, carrier, layout), dtype)
    return numpy.ascontiguousarray(array) if array.ndim else array[()]


def nanoseconds(what: str, seconds: float) -> int:
    if not seconds >= 0:
        raise ValueError(f"{what} is {seconds} seconds, but must be 0 or more")
    return round(min(seconds, 1e9) * 1e9)


def as_operand(role: str, given: object) -> Operand:
    return given if isinstance(given, RemoteArray) else _host.as_array(role, given)


def as_scale(role: str, given: Any) -> Operand | float:
    """A number where it can be one: gemmd then folds it into alpha."""
    if isinstance(given, int):
        return int(given)
    scale = as_operand(role, given)
    if _types.kind(scale.dtype) == "c":
        raise TypeError(f"{role} is {scale.dtype}, but must be real")
    if isinstance(scale, numpy.ndarray) and scale.ndim == 0 and _is_floating(scale):
        return float(scale)
    return scale


def _is_floating(scale: Operand | float) -> bool:
    if isinstance(scale, int | float):
        return isinstance(scale, float)
    return _types.kind(scale.dtype) == "f"


def _conjugates(operand: Operand, place: Place) -> bool:
    """One that had to be fetched has been conjugated already."""
    is_on_server = isinstance(place.source, _native.Stored)
    return is_on_server and isinstance(operand, RemoteArray) and operand._conjugated


def _layout_of(operand: Operand) -> Layout:
    return operand._layout if isinstance(operand, RemoteArray) else _host.layout_of(operand)


def _number(what: str, given: Any) -> complex:
    if isinstance(given, numpy.ndarray):
        given = given[()]
    if isinstance(given, numbers.Integral):
        return int(given)
    if not hasattr(given, "__float__") and not hasattr(given, "__complex__"):
        raise TypeError(f"{what} must be a number, not {type(given).__name__}")
    return complex(given)


def choice(what: str, given: str | None, choices: tuple[str | None, ...]) -> int:
    """The choices are in the order of the C++ enumeration."""
    if given not in choices:
        raise ValueError(f"{what} is {given!r}, but must be one of {choices}")
    return choices.index(given)
