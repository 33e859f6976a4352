// D = gemm_multiply(A, B, NAME, VALUE, ...): alpha * op(A) * op(B) + beta * C.
#include <algorithm>
#include <array>
#include <cctype>
#include <complex>
#include <cstring>

#include "support.h"

namespace gemm::mex {
namespace {

// In lower case. Empty for anything but a short row of characters.
std::string WordOf(const mxArray* array) {
  std::array<char, 32> text{};
  if (!mxIsChar(array) || mxGetString(array, text.data(), text.size()) != 0) return "";
  std::string word = text.data();
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

template <class Real>
Scalar Load(std::span<const std::byte> bytes) {
  std::array<Real, 2> parts{};
  std::memcpy(parts.data(), bytes.data(), bytes.size());
  return std::complex(parts[0], parts[1]);
}

Scalar ScalarOf(const mxArray* array, const std::string& name) {
  const View view = ViewOf(array, name);
  if (mxGetNumberOfElements(array) != 1) Refuse(name + " must be a scalar");
  return mxIsSingle(array) ? Load<float>(view.bytes()) : Load<double>(view.bytes());
}

void ReadOp(const mxArray* array, const std::string& name, bool& transpose, bool& conjugate) {
  const std::string word = WordOf(array);
  if (word != "n" && word != "t" && word != "c") {
    Refuse(name + " must be 'N', 'T' for the transpose, or 'C' for the conjugate transpose");
  }
  transpose = word != "n";
  conjugate = word == "c";
}

mxArray* Run(std::span<const mxArray*> arguments) {
  const View a = ViewOf(arguments[0], "A");
  const View b = ViewOf(arguments[1], "B");
  bool is_complex = mxIsComplex(arguments[0]) || mxIsComplex(arguments[1]);
  // One double makes all of it double, so that no precision is lost unasked.
  bool is_double = mxIsDouble(arguments[0]) || mxIsDouble(arguments[1]);
  MultiplyOptions options;
  for (size_t i = 2; i < arguments.size(); i += 2) {
    const std::string name = WordOf(arguments[i]);
    const mxArray* const value = arguments[i + 1];
    if (name == "alpha") {
      options.alpha = ScalarOf(value, "Alpha");
    } else if (name == "beta") {
      options.beta = ScalarOf(value, "Beta");
    } else if (name == "c") {
      options.c = ViewOf(value, "C");
      is_double = is_double || mxIsDouble(value);
    } else if (name == "transa") {
      ReadOp(value, "TransA", options.transpose_a, options.conjugate_a);
    } else if (name == "transb") {
      ReadOp(value, "TransB", options.transpose_b, options.conjugate_b);
    } else {
      Refuse("argument " + std::to_string(i + 1) +
             " must be 'Alpha', 'Beta', 'C', 'TransA' or 'TransB'");
    }
    is_complex = is_complex || mxIsComplex(value);
  }
  options.compute_type = TypeOf(is_double, is_complex);
  return Multiply(a, b, options);
}

}  // namespace
}  // namespace gemm::mex

void mexFunction(int nlhs, mxArray** plhs, int nrhs, const mxArray** prhs) {
  plhs[0] = gemm::mex::Guarded([&] {
    if (nrhs < 2 || nrhs % 2 != 0 || nlhs > 1) {
      gemm::mex::Refuse("call it as D = gemm_multiply(A, B, 'Name', value, ...)");
    }
    return gemm::mex::Run({prhs, static_cast<size_t>(nrhs)});
  });
}
