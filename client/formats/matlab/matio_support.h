// Owners of matio's objects, and its failures.
#pragma once

#include <matio.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gemm {

struct MatioDeleter {
  void operator()(mat_t* file) const { Mat_Close(file); }
  void operator()(matvar_t* variable) const { Mat_VarFree(variable); }
};
using MatFile = std::unique_ptr<mat_t, MatioDeleter>;
using MatVariable = std::unique_ptr<matvar_t, MatioDeleter>;

/// A numeric class, and how matio holds the real part of its elements.
struct MatClass {
  matio_classes id;
  matio_types data_type;
  std::string_view name;
  std::string_view npy_name;
};

std::span<const MatClass> MatClasses();

/// Runs `calls`, which return whether they succeeded, and gives the cause if they did not. matio
/// reports many failures only to its log, so those count too. Not thread-safe.
std::optional<std::string> MatioFailure(const std::function<bool()>& calls);

}  // namespace gemm
