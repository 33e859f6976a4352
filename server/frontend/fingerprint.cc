#include "server/frontend/fingerprint.h"

#include <functional>
#include <string_view>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// Data folders keep these, and compare them with those of later versions. So a new setting may add
// to a digest only when it is set.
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
  for (const std::optional<Scalar>& scalar :
       {std::optional(settings.alpha), settings.beta, settings.scale_a, settings.scale_b}) {
    digest.Add(scalar.has_value());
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

// A repeat needs no operands, and a new job is refused later.
MatrixPtr FindIfAny(const std::string& reference, const std::string& caller, Holdings& holdings) {
  try {
    return holdings.Find(caller, reference);
  } catch (const Error&) {
    return nullptr;
  }
}

size_t OfArrayShape(const ArrayShape& shape) {
  Digest digest;
  digest.Add(shape.has_value());
  for (const int64_t extent : shape.value_or(ArrayShape::value_type())) digest.Add(extent);
  return digest.value();
}

size_t OfMatrix(const ViewSpec& view, size_t identity) {
  Digest digest;
  digest.AddView(view);
  digest.Add(identity);
  return digest.value();
}

// The same as if it had been sent in chunks, as it may be the next time.
std::optional<size_t> OfRegion(const RegionRange& range, const ViewSpec& view, const Owner& owner,
                               const Regions& regions) {
  try {
    const BufferPtr buffer = regions.Borrow(owner, range);
    CheckView("the view", view, buffer->size());
    const Packer bytes(View({buffer->data(), static_cast<size_t>(buffer->size())}, view));
    return OfMatrix(PackedSpec(view), HashOf(bytes));
  } catch (const Error&) {
    return std::nullopt;  // As in FindIfAny.
  }
}

}  // namespace

size_t FingerprintOf(const MatrixEntry& matrix) {
  return OfMatrix(matrix.view(), matrix.Identity());
}

Fingerprint FingerprintOf(const wire::JobMessage& product, const Owner& owner, Holdings& holdings) {
  const std::string& caller = owner.caller;
  const wire::OutputMessage& output = product.outputs.front();
  const MatrixPtr named = output.name ? FindIfAny("@" + *output.name, caller, holdings) : nullptr;
  Fingerprint fingerprint;
  Digest digest;
  for (const Input input : kInputs) {
    const std::optional<wire::OperandMessage>& operand = product.inputs[input];
    digest.Add(operand.has_value());
    if (!operand) continue;
    if (operand->view)
      digest.AddView(operand->region ? PackedSpec(*operand->view) : *operand->view);
    if (operand->region) {
      fingerprint.matrices[input] =
          OfRegion(*operand->region, *operand->view, owner, holdings.regions);
    } else if (!operand->matrix_id) {
      digest.AddText({reinterpret_cast<const char*>(operand->data.data()), operand->data.size()});
    } else if (Ids::Is(Ids::kMatrix, *operand->matrix_id)) {
      if (const MatrixPtr matrix = FindIfAny(*operand->matrix_id, caller, holdings)) {
        fingerprint.matrices[input] = FingerprintOf(*matrix);
        fingerprint.replaced[input] = matrix == named;
      }
    } else {
      digest.AddText(*operand->matrix_id);
    }
  }
  AddSettings(product.settings, digest);
  digest.Add(product.priority, product.reproducible);
  digest.AddText(output.name.value_or(""));
  fingerprint.request = digest.value();
  if (!output.matrix_id) {
    fingerprint.output = OfArrayShape(output.array_shape);
  } else if (const MatrixPtr matrix = FindIfAny(*output.matrix_id, caller, holdings)) {
    fingerprint.output = OfArrayShape(matrix->array_shape());
  }
  return fingerprint;
}

}  // namespace gemm
