// What each routine does with its arguments, by the rules of the reference BLAS and LAPACK.
#pragma once

#include <array>
#include <cstdint>

#include "client/blas/arguments.h"
#include "client/blas/call.h"

namespace gemm::blas {

/// Each workspace, and the argument that gives its size.
inline constexpr std::array<std::array<Role, 2>, 3> kWorkspaces = {
    {{Role::kWork, Role::kLwork}, {Role::kRwork, Role::kLrwork}, {Role::kIwork, Role::kLiwork}}};

struct Description {
  /// It tells `arguments` of those that are bad, apart from the sizes of workspaces.
  explicit Description(Arguments& arguments);

  Call call;  ///< It has addresses inside `arguments`.
  std::array<int64_t, kWorkspaces.size()> workspaces{1, 1,
                                                     1};  ///< The sizes that LAPACK documents.
  bool less_may_do = false;  ///< LAPACK takes a smaller `work` for some shapes.
};

}  // namespace gemm::blas
