// What each call does, in plain types. The gRPC handlers only convert and call this.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "common/task_queue.h"
#include "gemm/server_info.h"
#include "proto/wire/messages.h"
#include "server/device/backend.h"
#include "server/jobs/scheduler.h"
#include "server/store/catalog.h"
#include "server/store/store.h"

namespace gemm {

struct MultiplyResult {
  ViewSpec view;
  BufferPtr data;  ///< If the result goes inline; otherwise it is the matrix below.
  std::string matrix_id;
  Timings timings;
};

/// The answer to a call that takes a while.
template <class T>
struct Reply {
  std::function<void(T)> succeed;
  std::function<void(const Error&)> fail;
};

/// Thread-safe, and no call blocks. A call with a Reply either throws at once, or later calls one
/// of its two functions on a worker thread. All replies must be in before this is destroyed.
class Frontend {
 public:
  /// `most_arriving` bounds the inline data that waits to be copied into the store.
  Frontend(const Backend& backend, Store& store, Catalog& catalog, Scheduler& scheduler,
           int64_t most_arriving = 256 * kMiB)
      : backend_(backend),
        store_(store),
        catalog_(catalog),
        scheduler_(scheduler),
        arriving_(most_arriving) {}

  /// `storage` owns the inline data of `message`, and is let go once that has been copied.
  void Multiply(const Owner& owner, const wire::ProductMessage& message,
                std::shared_ptr<const void> storage, std::stop_token cancel,
                Reply<MultiplyResult> reply);

  void CreateMatrices(const Owner& owner, std::vector<wire::NewMatrix> matrices,
                      std::stop_token cancel, Reply<std::vector<std::string>> reply);

  ServerInfo Info() const;

  Catalog& catalog() { return catalog_; }
  const std::string& backend_name() const { return backend_.name; }

 private:
  struct PendingProduct;

  void Resolve(const wire::ProductMessage& message, PendingProduct& pending);
  void Submit(const std::shared_ptr<PendingProduct>& pending);
  MultiplyResult Collect(PendingProduct& pending, const JobOutcome& outcome);
  TaskQueue& WorkersFor(std::span<const BufferSpec> specs);

  const Backend& backend_;
  Store& store_;
  Catalog& catalog_;
  Scheduler& scheduler_;
  Budget arriving_;
  TaskQueue workers_{4};
  // Growing a pinned pool can take seconds, which nothing else waits for.
  TaskQueue allocators_{4};
};

}  // namespace gemm
