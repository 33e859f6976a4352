#pragma once

#include <memory>
#include <optional>

#include "client/src/session.h"
#include "common/product.h"
#include "gemm/client.h"

namespace gemm {

/// One product, on its way to the daemon and back. It borrows its arguments.
class ProductCall {
 public:
  /// Checks the request, before anything is sent.
  ProductCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
              const std::optional<MutableView>& out);

  const ViewSpec& result() const { return result_; }

  /// The result, packed, in the type and layout of `out` if there is one.
  Matrix Run(const std::shared_ptr<Session>& session);

 private:
  Session::Answer SendInline(Session& session);
  Session::Answer SendInChunks(const std::shared_ptr<Session>& session);
  void Receive(const std::shared_ptr<Session>& session, const Session::Answer& answer,
               Matrix& result);

  Report* report_;
  wire::ProductMessage message_;
  PerInput<std::optional<Packer>> local_;
  ViewSpec result_;
  std::optional<RemoteMatrices> temporaries_;
};

}  // namespace gemm
