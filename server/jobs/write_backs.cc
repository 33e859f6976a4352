#include "server/jobs/write_backs.h"

#include <algorithm>

#include "common/base/text.h"

namespace gemm {

void WriteBacks::Start(const BufferPtr& buffer, Done done) {
  if (buffer->on_host()) {
    post_([done = std::move(done)] { done(std::nullopt); });
    return;
  }
  Copy& copy = copies_[buffer.get()];
  copy.waiting.push_back(std::move(done));
  if (copy.buffer) return;
  copy.buffer = buffer;
  copy.device = store_.DevicesWith(*buffer).at(0);
  Step(copy);
}

void WriteBacks::Step(Copy& copy) {
  Device& device = *devices_[copy.device];
  const Buffer& buffer = *copy.buffer;
  const int64_t bytes = std::min(device.traits().most_step_bytes, buffer.size() - copy.copied);
  const Strided range =
      Strided::Packed(ElementType::kI8, {1, 1, bytes}, Layout::kRowMajor, copy.copied);
  copy.copied += bytes;
  device.urgent_lane().Enqueue(
      kDownloadQueue,
      Download{{buffer.data(), range}, {store_.device(copy.device).AddressOf(buffer), range}}, {},
      [this, post = post_, key = &buffer](Completion end) {
        post([this, key, error = std::move(end.error)] { Stepped(key, error); });
      });
}

void WriteBacks::Stepped(const Buffer* key, const std::optional<Error>& error) {
  Copy& copy = copies_.at(key);
  if (!error && copy.copied < copy.buffer->size()) {
    Step(copy);
    return;
  }
  std::optional<Error> failure;
  if (error) {
    failure = Error(error->code(), Cat("cannot copy a matrix from the device: ", error->what()));
  } else {
    copy.buffer->set_on_host(true);
  }
  const std::vector<Done> waiting = std::move(copy.waiting);
  copies_.erase(key);
  for (const Done& done : waiting) done(failure);
}

}  // namespace gemm
