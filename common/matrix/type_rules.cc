#include "common/matrix/type_rules.h"

#include <string>

#include "common/base/text.h"

namespace gemm {
namespace {

using enum ElementType;

enum class Kind { kInteger, kReal, kComplex };

struct Facts {
  std::string_view name;
  std::string_view numpy_name;
  Kind kind;
  int digits;  // Significant bits.
  int range;   // Magnitudes stay within 2 to this power.
  ElementType sum;
  ElementType result;
};

// In the order of the enum.
constexpr std::array<Facts, kElementTypes.size()> kFacts = {{
    {"f64", "float64", Kind::kReal, 53, 1024, kF64, kF64},
    {"f32", "float32", Kind::kReal, 24, 128, kF32, kF32},
    {"f16", "float16", Kind::kReal, 11, 16, kF32, kF16},
    {"bf16", "bfloat16", Kind::kReal, 8, 128, kF32, kBF16},
    {"f8e4m3", "float8_e4m3fn", Kind::kReal, 4, 9, kF32, kBF16},
    {"f8e5m2", "float8_e5m2", Kind::kReal, 3, 16, kF32, kBF16},
    {"c128", "complex128", Kind::kComplex, 53, 1024, kC128, kC128},
    {"c64", "complex64", Kind::kComplex, 24, 128, kC64, kC64},
    {"i8", "int8", Kind::kInteger, 7, 7, kI32, kI32},
    {"i32", "int32", Kind::kInteger, 31, 31, kI32, kI32},
    {"i64", "int64", Kind::kInteger, 63, 63, kI64, kI64},
}};

const Facts& FactsOf(ElementType type) {
  const auto index = static_cast<size_t>(type);
  if (index >= kFacts.size()) Refuse("element type ", static_cast<int>(type), " does not exist");
  return kFacts[index];
}

}  // namespace

std::string_view Name(ElementType type) { return FactsOf(type).name; }

ElementType ParseElementType(std::string_view name) {
  std::string known;
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (name == kFacts[i].name || name == kFacts[i].numpy_name) return static_cast<ElementType>(i);
    known += Cat(i == 0 ? "" : ", ", kFacts[i].name);
  }
  Refuse(Quote(name), " is not an element type; use one of ", known);
}

bool IsInteger(ElementType type) { return FactsOf(type).kind == Kind::kInteger; }
bool IsComplex(ElementType type) { return FactsOf(type).kind == Kind::kComplex; }
ElementType SumType(ElementType type) { return FactsOf(type).sum; }
ElementType DefaultResultType(ElementType type) { return FactsOf(type).result; }

bool Holds(ElementType to, ElementType from) {
  const Facts& wide = FactsOf(to);
  const Facts& narrow = FactsOf(from);
  return wide.kind >= narrow.kind && wide.digits >= narrow.digits && wide.range >= narrow.range;
}

ElementType Promote(ElementType a, ElementType b) {
  for (const ElementType type : kElementTypes) {
    if (Holds(type, a) && Holds(type, b)) return type;
  }
  return IsComplex(a) || IsComplex(b) ? kC128 : kF64;
}

}  // namespace gemm
