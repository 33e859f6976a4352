#include "server/frontend/fingerprint.h"

#include <functional>
#include <string_view>

#include "common/text.h"

namespace gemm {
namespace {

class Digest {
 public:
  template <class... Values>
  void Add(Values... values) {
    ((text_ += Cat(static_cast<int64_t>(values), ",")), ...);
  }
  template <class T>
  void AddIf(const std::optional<T>& value) {
    value ? Add(1, *value) : Add(0);
  }
  void AddText(std::string_view text) { Add(std::hash<std::string_view>()(text)); }
  void AddView(const ViewSpec& view) {
    Add(view.type, view.rows, view.cols, view.layout, view.leading_dimension, view.batch,
        view.batch_stride, view.offset);
  }

  size_t value() const { return std::hash<std::string>()(text_); }

 private:
  std::string text_;
};

void AddSettings(const ProductSettings& settings, Digest& digest) {
  for (const std::optional<Scalar>& scalar : {std::optional(settings.alpha), settings.beta}) {
    if (!scalar) continue;
    digest.AddText(scalar->is_integer() ? Cat(scalar->integer())
                                        : Cat(scalar->real(), ",", scalar->imag()));
  }
  digest.Add(settings.transpose_a, settings.transpose_b, settings.conjugate_a, settings.conjugate_b,
             settings.activation, settings.tf32);
  digest.AddIf(settings.compute_type);
  digest.AddIf(settings.result_type);
  digest.AddIf(settings.result_layout);
}

std::optional<size_t> OfMatrix(const std::string& id, const std::string& caller,
                               Holdings& holdings) {
  try {
    return FingerprintOf(*holdings.catalog.Find(caller, id));
  } catch (const Error&) {
    return std::nullopt;  // A repeat needs no operands, and a new job is refused later.
  }
}

}  // namespace

size_t FingerprintOf(const MatrixEntry& matrix) {
  Digest digest;
  digest.AddView(matrix.view());
  digest.Add(matrix.Identity());
  return digest.value();
}

Fingerprint FingerprintOf(const wire::ProductMessage& product, const std::string& caller,
                          Holdings& holdings) {
  Fingerprint fingerprint;
  Digest digest;
  for (const Input input : kInputs) {
    const std::optional<wire::OperandMessage>& operand = product.inputs[input];
    digest.Add(operand.has_value());
    if (!operand) continue;
    if (operand->view) digest.AddView(*operand->view);
    if (!operand->matrix_id) {
      digest.AddText({reinterpret_cast<const char*>(operand->data.data()), operand->data.size()});
    } else if (Ids::Is(Ids::kMatrix, *operand->matrix_id)) {
      fingerprint.matrices[input] = OfMatrix(*operand->matrix_id, caller, holdings);
    } else {
      digest.AddText(*operand->matrix_id);
    }
  }
  AddSettings(product.settings, digest);
  digest.Add(product.priority, product.reproducible);
  digest.AddText(product.output.name.value_or(""));
  if (const ArrayShape& shape = product.output.array_shape) {
    digest.Add(shape->size());
    for (const int64_t extent : *shape) digest.Add(extent);
  }
  fingerprint.request = digest.value();
  return fingerprint;
}

}  // namespace gemm
