// What the benchmarks that go through a daemon share: the daemon, and data that is checked exactly.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "client/src/cluster/daemon_process.h"
#include "gemm/matrix.h"

namespace gemm::bench {

using Random = std::mt19937_64;

inline std::filesystem::path ThisProgram() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

/// The gemmd in GEMM_BIN, or else the one beside this program.
inline std::filesystem::path DaemonProgram() {
  const char* given = std::getenv("GEMM_BIN");
  const std::filesystem::path folder = given != nullptr ? given : ThisProgram().parent_path();
  return std::filesystem::absolute(folder / "gemmd");
}

inline DaemonProcess StartDaemon(const std::string& listen, const std::vector<std::string>& flags) {
  std::vector<std::string> arguments = DaemonProcess::PrivateArguments(listen);
  setenv("GEMMD_DATA_DIR", "none", 0);  // A private daemon would share the user's folder.
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return {DaemonProgram(), arguments};
}

/// Row-major f64 integers from -8 to 7, whose products are exact in any order of summation.
inline Matrix SmallIntegers(int64_t rows, int64_t cols, Random& random) {
  Matrix matrix(ViewSpec{.type = ElementType::kF64, .rows = rows, .cols = cols});
  const std::span<double> elements = matrix.elements<double>();
  uint64_t bits = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    bits = i % 16 == 0 ? random() : bits >> 4;
    elements[i] = static_cast<int>(bits % 16) - 8;
  }
  return matrix;
}

/// Freivalds' check of a product of such matrices, modulo 2^64: both sides are applied to one
/// random vector. It takes time in proportion to the elements, and does not keep the factors.
class ExpectedProduct {
 public:
  ExpectedProduct(const std::vector<const Matrix*>& factors, Random& random)
      : probe_(factors.back()->cols()) {
    std::ranges::generate(probe_, [&] { return random() | 1; });
    image_ = probe_;
    for (size_t i = factors.size(); i-- > 0;) image_ = Apply(*factors[i], image_);
  }

  bool Matches(const Matrix& result) const {
    return result.rows() == std::ssize(image_) && result.cols() == std::ssize(probe_) &&
           std::ranges::all_of(result.elements<double>(), IsInteger) &&
           Apply(result, probe_) == image_;
  }

 private:
  static bool IsInteger(double value) {
    return std::abs(value) < 0x1p53 && static_cast<double>(static_cast<int64_t>(value)) == value;
  }

  static std::vector<uint64_t> Apply(const Matrix& matrix, const std::vector<uint64_t>& vector) {
    std::vector<uint64_t> image(matrix.rows());
    const double* element = matrix.elements<double>().data();
    for (uint64_t& entry : image) {
      uint64_t sum = 0;
      for (const uint64_t x : vector) sum += static_cast<int64_t>(*element++) * x;
      entry = sum;
    }
    return image;
  }

  std::vector<uint64_t> probe_;
  std::vector<uint64_t> image_;
};

}  // namespace gemm::bench
