#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/src/call/transfer.h"
#include "gemm/client.h"

namespace gemm {

/// One job, on its way to the daemon and back. It borrows its operands.
class JobCall {
 public:
  /// These check the request, before anything is sent. `out` is empty, or has a view for each
  /// result.
  JobCall(const Operand& a, const Operand& b, const MultiplyOptions& options,
          std::span<const MutableView> out = {});
  JobCall(Routine routine, std::span<const Operand> inputs, const RoutineOptions& options,
          std::span<const MutableView> out = {});
  JobCall(const Operand& queries, const Operand& corpus, int64_t k, const NearestOptions& options);
  JobCall(std::span<const Operand> inputs, RowCopySettings settings, const RowsOptions& options);

  std::vector<Matrix> Fetch(Fleet& fleet) const;

  /// `out` is what the constructor was given. A view that may share memory with an operand is
  /// written only when all of the results are there.
  void FetchInto(Fleet& fleet, std::span<const MutableView> out) const;

  /// An append that may have been made before its connection broke never throws kNotFound.
  std::vector<StoredMatrix> Keep(Fleet& fleet) const;
  Job Submit(Fleet& fleet) const;

 private:
  class Attempts;

  struct Result {
    ViewSpec spec;  // Packed.
    Part part{};
  };

  std::optional<SizedView> AddInput(const Operand* operand);
  bool appends() const { return message_.row_copy && message_.row_copy->appends; }
  void CheckTimeout() const;
  bool Reads(const View& out) const;
  void Receive(Fleet& fleet, std::span<const MutableView> out) const;
  Retry NewRetry(Fleet& fleet, Fleet::Preference preference) const;
  void RefuseJobOptions() const;

  wire::JobMessage message_{.inputs = {}};
  std::vector<const View*> local_;
  std::vector<RemoteMatrix*> stored_;
  int64_t local_bytes_ = 0;
  std::vector<Result> results_;

  // From the options.
  std::optional<Duration> timeout_;
  Report* report_ = nullptr;
  int64_t* info_ = nullptr;
  std::string name_;
  ArrayShape array_shape_;
  std::string request_id_;
  bool durable_ = false;
};

}  // namespace gemm
