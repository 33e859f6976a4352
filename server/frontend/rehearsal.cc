#include "server/frontend/rehearsal.h"

#include <spdlog/spdlog.h>

#include <array>
#include <future>

#include "common/matrix/view_check.h"

namespace gemm {
namespace {

void RehearseProduct(ElementType type, int64_t edge, Store& store, Scheduler& scheduler) {
  const ViewSpec spec{.type = type, .rows = edge, .cols = edge};
  const SizedView sized{spec, PackedBytes("the matrix", spec)};
  if (8 * sized.buffer_bytes > store.device(0).ConfiguredLimit()) return;  // Small tiles take long.
  const std::vector<BufferPtr> buffers =
      store.Reserve({}, std::vector(2, BufferSpec{sized.buffer_bytes}));
  for (const BufferPtr& buffer : buffers) buffer->Allocate();
  buffers[0]->Settle();  // Its values do not matter.
  JobRequest job{.product = Canonicalize({.inputs = {sized, sized}}), .outputs = {buffers[1]}};
  job.inputs[kA] = job.inputs[kB] = buffers[0];
  const auto ended = std::make_shared<std::promise<void>>();
  scheduler.Submit(scheduler.Admit(""), std::move(job),
                   [ended](const JobOutcome&) { ended->set_value(); });
  ended->get_future().wait();
}

}  // namespace

void Rehearse(Devices devices, Store& store, Scheduler& scheduler) {
  if (devices.front()->traits().shares_host_memory) return;
  try {
    for (size_t i = 0; i < devices.size(); ++i) store.device(i).Preallocate();
    RehearseProduct(ElementType::kF32, 4096, store, scheduler);
    RehearseProduct(ElementType::kF64, 2048, store, scheduler);
  } catch (const Error& error) {
    spdlog::debug("no rehearsal: {}", error.what());
  }
  store.EmptyHostPool();
}

}  // namespace gemm
