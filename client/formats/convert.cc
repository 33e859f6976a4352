#include "client/formats/convert.h"

#include <cmath>
#include <limits>
#include <utility>

#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

ViewSpec RowMajorSpec(const ViewSpec& like, ElementType type) {
  return {.type = type, .rows = like.rows, .cols = like.cols, .batch = like.batch};
}

// Whether rounding kept a finite number finite, and an infinite one infinite.
bool SameKind(double before, double after) {
  return std::isfinite(before) == std::isfinite(after) && std::isnan(before) == std::isnan(after);
}

// From is int64_t or Complex<double>, which between them hold every element exactly.
template <class To, class From>
bool Fits(From value) {
  const auto wide = Convert<Complex<double>>(value);
  if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return std::in_range<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    constexpr auto kLeast = static_cast<double>(std::numeric_limits<To>::min());
    return wide.real == std::trunc(wide.real) && wide.real >= kLeast && wide.real < -kLeast;
  } else {
    const auto back = Convert<Complex<double>>(Convert<To>(value));
    return SameKind(wide.real, back.real) && SameKind(wide.imag, back.imag);
  }
}

[[noreturn]] void RefuseElement(const Matrix& source, int64_t index, ElementType type) {
  const int64_t row = index / source.cols();
  Refuse(source.batch() > 1 ? Cat("matrix ", (row / source.rows()) + 1, ", ") : "", "row ",
         (row % source.rows()) + 1, ", column ", (index % source.cols()) + 1, ": ",
         FormatElement(source.type(), &source.view().bytes()[index * SizeOf(source.type())]),
         IsInteger(type) ? " is not a whole number in the range of " : " is outside the range of ",
         type);
}

template <class To, class From>
void ConvertElements(const Matrix& source, Matrix& target) {
  const std::span<std::byte> bytes = target.view().bytes();
  const std::span out(reinterpret_cast<To*>(bytes.data()), bytes.size() / sizeof(To));
  const std::byte* in = source.view().bytes().data();
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const auto value = LoadElement<From>(source.type(), in, i);
    if (!Fits<To>(value)) RefuseElement(source, i, target.type());
    out[i] = Convert<To>(value);
  }
}

}  // namespace

Matrix RowMajorCopy(const View& view) {
  const Strided from = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  Matrix copy(RowMajorSpec(view.spec(), from.type));
  CopyElements(copy.view().bytes().data(), CheckView("the copy", copy.view().spec()),
               view.bytes().data(), from);
  return copy;
}

Matrix ConvertMatrix(const View& view, ElementType type) {
  const ElementType from = view.spec().type;
  if (IsComplex(from) && !IsComplex(type)) {
    Refuse(from, " cannot be converted to ", type, ", which has no imaginary part");
  }
  const Matrix source = RowMajorCopy(view);  // A file's elements need not be aligned.
  Matrix target(RowMajorSpec(view.spec(), type));
  VisitType(type, [&]<class To>(To) {
    if (IsInteger(from)) {
      ConvertElements<To, int64_t>(source, target);
    } else {
      ConvertElements<To, Complex<double>>(source, target);
    }
  });
  return target;
}

}  // namespace gemm
