#include "client/python/native/convert.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

namespace gemm::python {
namespace {

template <class T>
T Field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

Scalar ScalarOf(nb::handle number) {
  int64_t integer = 0;
  if (nb::isinstance<nb::int_>(number) && nb::try_cast(number, integer)) return integer;
  return nb::cast<std::complex<double>>(number);
}

const char* NameBeyondNumpy(const nb::dlpack::dtype& type) {
  using enum nb::dlpack::dtype_code;
  switch (static_cast<nb::dlpack::dtype_code>(type.code)) {
    case Int:
    case UInt:
    case Float:
    case Complex:
    case Bool: return nullptr;
    case Bfloat: return "bf16";
    case Float8_E4M3FN: return "f8e4m3";
    case Float8_E5M2: return "f8e5m2";
    default:
      throw nb::type_error(Cat("gemmd has no element type for DLPack's type ", type.code).c_str());
  }
}

}  // namespace

Request::Request(nb::handle request)
    : a(OperandOf(request.attr("a"))), b(OperandOf(request.attr("b"))) {
  if (const nb::object c = request.attr("c"); !c.is_none()) options.c = OperandOf(c);
  if (const nb::object bias = request.attr("bias"); !bias.is_none()) options.bias = OperandOf(bias);
  options.scale_a = ScaleOf(request.attr("scale_a"));
  options.scale_b = ScaleOf(request.attr("scale_b"));
  options.alpha = ScalarOf(request.attr("alpha"));
  if (const nb::object beta = request.attr("beta"); !beta.is_none()) options.beta = ScalarOf(beta);
  options.activation = static_cast<Activation>(Field<int>(request, "activation"));
  if (const auto type = Field<std::optional<std::string>>(request, "compute_type")) {
    options.compute_type = ParseElementType(*type);
  }
  options.result_type = ParseElementType(Field<std::string>(request, "result_type"));
  options.tf32 = Field<bool>(request, "tf32");
  options.priority = static_cast<Priority>(Field<int>(request, "priority"));
  if (const auto timeout = Field<std::optional<int64_t>>(request, "timeout_ns")) {
    options.timeout = std::chrono::nanoseconds(*timeout);
  }
  options.conjugate_a = Field<bool>(request, "conjugate_a");
  options.conjugate_b = Field<bool>(request, "conjugate_b");
  options.reproducible = Field<bool>(request, "reproducible");
  options.name = Field<std::string>(request, "name");
  options.array_shape = Field<ArrayShape>(request, "array_shape");
}

std::optional<Scale> ScaleOf(nb::handle scale) {
  if (scale.is_none()) return std::nullopt;
  return nb::isinstance<nb::tuple>(scale) ? Scale(OperandOf(scale)) : Scale(ScalarOf(scale));
}

Operand OperandOf(nb::handle place) {
  return nb::isinstance<nb::int_>(place[0]) ? Operand(ViewOf(place)) : Operand(StoredOf(place));
}

ViewSpec SpecOf(nb::handle spec) {
  return {.type = ParseElementType(Field<std::string>(spec, "type")),
          .rows = Field<int64_t>(spec, "rows"),
          .cols = Field<int64_t>(spec, "cols"),
          .layout = Field<bool>(spec, "row_major") ? Layout::kRowMajor : Layout::kColMajor,
          .leading_dimension = Field<int64_t>(spec, "leading_dimension"),
          .batch = Field<int64_t>(spec, "batch"),
          .batch_stride = Field<int64_t>(spec, "batch_stride"),
          .offset = Field<int64_t>(spec, "offset")};
}

MutableView ViewOf(nb::handle place) {
  const ViewSpec spec = SpecOf(place[1]);
  const int64_t bytes = CheckView("the array", spec).End() * SizeOf(spec.type);
  auto* const data = static_cast<std::byte*>(PyLong_AsVoidPtr(nb::object(place[0]).ptr()));
  return {{data, static_cast<size_t>(bytes)}, spec};
}

StoredMatrix StoredOf(nb::handle place) {
  return nb::cast<const Held<StoredMatrix>&>(place[0])->Viewed(SpecOf(place[1]));
}

nb::object BytesOf(Matrix matrix) {
  auto* const own = new Matrix(std::move(matrix));
  const nb::capsule owner(own, [](void* held) noexcept { delete static_cast<Matrix*>(held); });
  const std::span<std::byte> bytes = own->view().bytes();
  return nb::ndarray<nb::numpy, uint8_t>(bytes.data(), {bytes.size()}, owner).cast();
}

nb::tuple FromDlpack(nb::handle capsule) {
  using Tensor = nb::ndarray<nb::ro>;
  auto own = std::make_unique<Tensor>(nb::cast<Tensor>(capsule));
  const Tensor& tensor = *own;
  const nb::capsule owner(own.release(),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  nb::dlpack::dtype type = tensor.dtype();
  const char* const name = NameBeyondNumpy(type);
  if (name != nullptr) type.code = static_cast<uint8_t>(nb::dlpack::dtype_code::UInt);
  const std::vector<size_t> shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  nb::ndarray<nb::numpy, nb::ro> array(tensor.data(), shape.size(), shape.data(), owner,
                                       tensor.stride_ptr(), type, nb::device::cpu::value);
  return nb::make_tuple(array.cast(), name != nullptr ? nb::cast(name) : nb::none());
}

nb::object ToDlpack(nb::handle bits, const std::string& type_name) {
  using enum nb::dlpack::dtype_code;
  const auto array = nb::cast<nb::ndarray<>>(bits);
  nb::dlpack::dtype type = array.dtype();
  for (const auto code : {Bfloat, Float8_E4M3FN, Float8_E5M2}) {
    type.code = static_cast<uint8_t>(code);
    if (NameBeyondNumpy(type) != type_name) continue;
    const std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    return nb::ndarray<nb::array_api>(array.data(), shape.size(), shape.data(), bits,
                                      array.stride_ptr(), type, nb::device::cpu::value)
        .cast();
  }
  throw nb::type_error(Cat("NumPy itself exports ", type_name).c_str());
}

nb::object ExceptionOf(const Error& error) {
  const nb::bytes message(error.what(), std::strlen(error.what()));
  return nb::module_::import_("gemm_client._errors")
      .attr("error_of")(std::string(ReasonOf(error.code())), message);
}

}  // namespace gemm::python
