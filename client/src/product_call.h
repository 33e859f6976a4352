#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/src/fleet.h"
#include "client/src/remote.h"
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
  const ProductSettings& settings() const { return message_.settings; }

  /// The result, packed, in the type and layout of `out` if there is one. Nothing if the daemon has
  /// written it to `out` itself.
  std::optional<Matrix> Fetch(Fleet& fleet) const;

  StoredMatrix Keep(Fleet& fleet) const;
  Job Submit(Fleet& fleet) const;

 private:
  enum class Purpose { kFetch, kKeep, kSubmit };
  class Attempt;

  template <class Body>
  auto Run(Fleet& fleet, Fleet::Preference preference, Body attempt) const;
  void RefuseRequestId() const;
  void Succeeded(Session& session, const Attempt& attempt, const Timings& timings) const;

  const MultiplyOptions options_;
  wire::ProductMessage message_;
  const std::optional<MutableView> out_;
  PerInput<const View*> local_{};
  PerInput<RemoteMatrix*> stored_{};
  int64_t local_bytes_ = 0;
  ViewSpec result_;
};

}  // namespace gemm
