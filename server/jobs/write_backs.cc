#include "server/jobs/write_backs.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace gemm {
namespace {

// Few, since urgent jobs' downloads wait behind them.
constexpr size_t kWriteBackStepsInFlight = 1;

Steps DownloadSteps(const Buffer& buffer, std::byte* replica, int64_t step_bytes) {
  return [&buffer, replica, step_bytes, copied = int64_t{0}]() mutable -> std::optional<Step> {
    const int64_t bytes = std::min(step_bytes, buffer.size() - copied);
    if (bytes == 0) return std::nullopt;
    const Strided range =
        Strided::Packed(ElementType::kI8, {1, 1, bytes}, Layout::kRowMajor, copied);
    copied += bytes;
    return Step{.number = copied,
                .queue = kDownloadQueue,
                .operation = Download{{buffer.data(), range}, {replica, range}},
                .matrix = 0};
  };
}

}  // namespace

void WriteBacks::Start(const BufferPtr& buffer, Done done) {
  if (buffer->on_host()) {
    post_([done = std::move(done)] { done(std::nullopt); });
    return;
  }
  Copy& copy = copies_[buffer.get()];
  copy.waiting.push_back(std::move(done));
  if (copy.buffer) return;
  copy.buffer = buffer;
  const size_t device = store_.DevicesWith(*buffer).at(0);
  copy.lane = &devices_[device]->urgent_lane();
  copy.run.emplace(DownloadSteps(*buffer, store_.device(device).AddressOf(*buffer),
                                 devices_[device]->traits().most_step_bytes),
                   Ports{PortOf(buffer)}, kWriteBackStepsInFlight, post_,
                   [this, &copy] { Continue(copy); });
  Continue(copy);
}

void WriteBacks::Continue(Copy& copy) {
  copy.run->Issue(*copy.lane);
  if (!copy.run->over()) return;
  std::optional<Error> failure;
  if (const std::optional<Error>& error = copy.run->error()) {
    failure = Error(error->code(), Cat("cannot copy a matrix from the device: ", error->what()));
  } else {
    copy.buffer->set_on_host(true);
  }
  const std::vector<Done> waiting = std::move(copy.waiting);
  const Buffer* const key = copy.buffer.get();
  copies_.erase(key);
  for (const Done& done : waiting) done(failure);
}

}  // namespace gemm
