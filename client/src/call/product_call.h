#pragma once

#include <optional>

#include "client/src/call/transfer.h"
#include "common/ops/product.h"
#include "gemm/client.h"

namespace gemm {

/// One product, on its way to the daemon and back. It borrows its operands.
class ProductCall {
 public:
  /// Checks the request, before anything is sent.
  ProductCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
              const std::optional<MutableView>& out);

  const ViewSpec& result() const { return result_; }

  /// Whether `out` may share memory with an operand.
  bool Reads(const View& out) const;

  /// `out` has the result's type, shape and layout, and shares no memory with an operand.
  void Fetch(Fleet& fleet, const MutableView& out) const;
  StoredMatrix Keep(Fleet& fleet) const;
  Job Submit(Fleet& fleet) const;

 private:
  class Attempts;

  Retry NewRetry(Fleet& fleet, Fleet::Preference preference) const;
  void RefuseRequestId() const;

  const MultiplyOptions options_;
  wire::ProductMessage message_;
  PerInput<const View*> local_{};
  PerInput<RemoteMatrix*> stored_{};
  int64_t local_bytes_ = 0;
  ViewSpec result_;
};

}  // namespace gemm
