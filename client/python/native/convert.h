// Between the client's values and those of the Python package. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "client/python/native/gil.h"
#include "gemm/client.h"

namespace gemm::python {

namespace nb = nanobind;

/// Borrows its operands from the `_product.Request` that it was read from.
struct Request {
  explicit Request(nb::handle request);

  Operand a;
  Operand b;
  MultiplyOptions options;
};

/// From a `_layout.Spec`.
ViewSpec SpecOf(nb::handle spec);

/// From an address and a `_layout.Spec`, which the caller vouches for.
MutableView ViewOf(nb::handle place);

/// From a Stored and a `_layout.Spec`.
StoredMatrix StoredOf(nb::handle place);

/// From either.
Operand OperandOf(nb::handle place);

/// From either, a number or None.
std::optional<Scale> ScaleOf(nb::handle scale);

/// A NumPy array of bytes that owns the matrix.
nb::object BytesOf(Matrix matrix);

/// A NumPy array over a DLPack capsule's memory, and None; or, for a type that NumPy lacks, one of
/// unsigned integers and the type's name.
nb::tuple FromDlpack(nb::handle capsule);

/// The reverse: a DLPack producer of such unsigned integers, as that type.
nb::object ToDlpack(nb::handle bits, const std::string& type_name);

/// An instance of the package's exception for it.
nb::object ExceptionOf(const Error& error);

}  // namespace gemm::python
