#include "server/store/store.h"

#include "common/arithmetic.h"
#include "common/text.h"

namespace gemm {

Store::Store(Devices devices, const StoreOptions& options)
    : host_(devices.front()->host_allocator(), options.host_bytes),
      buffers_(options.max_buffers),
      shortages_(options.shared_bytes / 8) {
  for (size_t i = 0; i < devices.size(); ++i) {
    devices_.emplace_back(devices[i]->device_allocator(), options.device_bytes.at(i));
  }
}

Budget::Share Store::ReserveBytes(int64_t bytes, int64_t held) {
  Budget& budget = host_.budget();
  if (bytes + held > budget.limit()) {
    Fail(ErrorCode::kTooLarge, "the request needs ", FormatSize(bytes + held),
         " of the daemon's memory, but its --host-memory is ", FormatSize(budget.limit()));
  }
  std::optional<Budget::Share> reservation = budget.TryTake(bytes);
  if (!reservation) {
    shortages_.NoteRefused(bytes);
    Fail(ErrorCode::kOverloaded, "the request needs ", FormatSize(bytes),
         " of the daemon's memory, but ", FormatSize(budget.used()), " of its --host-memory of ",
         FormatSize(budget.limit()), " are in use");
  }
  return std::move(*reservation);
}

std::vector<BufferPtr> Store::Reserve(std::span<const BufferSpec> specs, int64_t held) {
  int64_t total = 0;
  for (const BufferSpec& spec : specs) {
    total = CheckedMulAdd(1, Pool::BlockSize(spec.bytes), total, "the request");
  }
  Budget::Share reservation = ReserveBytes(total, held);
  std::optional<Budget::Share> count = buffers_.TryTake(std::ssize(specs));
  if (!count) {
    Fail(ErrorCode::kOverloaded, "the daemon holds ", buffers_.used(),
         " matrices and results, and its limit is ", buffers_.limit());
  }

  const auto destroy = [this](Buffer* buffer) {
    const std::unique_ptr<Buffer> owned(buffer);
    if (!buffer->reusable()) return;
    for (DeviceMemory& device : devices_) device.Forget(*buffer);
  };
  std::vector<BufferPtr> buffers;
  buffers.reserve(specs.size());
  for (const BufferSpec& spec : specs) {
    Budget::Share bytes = reservation.Split(Pool::BlockSize(spec.bytes));
    buffers.emplace_back(new Buffer(spec, host_, std::move(bytes), count->Split(1)), destroy);
  }
  return buffers;
}

std::vector<int> Store::DevicesWith(const Buffer& buffer) const {
  std::vector<int> holders;
  for (int i = 0; i < std::ssize(devices_); ++i) {
    if (devices_[i].AddressOf(buffer) != nullptr) holders.push_back(i);
  }
  return holders;
}

}  // namespace gemm
