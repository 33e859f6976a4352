#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "client/src/session.h"
#include "common/text.h"
#include "gemm/operand.h"

namespace gemm {

/// The library's own way into the public handles.
struct StoredAccess {
  static StoredMatrix Make(std::shared_ptr<const RemoteMatrices> remote, const ViewSpec& spec,
                           int64_t bytes) {
    return {std::move(remote), spec, bytes};
  }
  static const std::string& Id(const StoredMatrix& matrix) {
    if (!matrix.remote_) Refuse("the StoredMatrix has been moved from");
    return matrix.remote_->ids().front();
  }
  static int64_t Bytes(const StoredMatrix& matrix) { return matrix.bytes_; }
  static const std::variant<View, StoredMatrix>& Source(const Operand& operand) {
    return operand.source_;
  }
};

}  // namespace gemm
