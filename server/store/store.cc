#include "server/store/store.h"

#include "common/arithmetic.h"
#include "common/text.h"

namespace gemm {

Store::Store(Devices devices, const StoreOptions& options)
    : count_limit_(options.count_limit()),
      host_(devices.front()->host_allocator(), options.host_bytes, {options.caller_bytes}),
      buffers_(options.max_buffers, count_limit_),
      shortages_(options.shared_bytes / 8) {
  for (size_t i = 0; i < devices.size(); ++i) {
    devices_.emplace_back(devices[i]->device_allocator(), options.device_bytes.at(i));
  }
}

Budget::Share Store::ReserveBytes(const std::string& caller, int64_t bytes, const HeldBytes& held) {
  Budget& budget = host_.budget();
  const auto refuse_above = [](int64_t needed, std::string_view flag, int64_t limit) {
    if (needed <= limit) return;
    Fail(ErrorCode::kTooLarge, "the request needs ", FormatSize(needed),
         " of the daemon's memory, but its ", flag, " is ", FormatSize(limit));
  };
  refuse_above(bytes + held.all, "--host-memory", budget.limit());
  refuse_above(bytes + held.own, "--caller-memory", budget.caller_limit());
  if (std::optional<Budget::Share> reservation = budget.TryTake(caller, bytes)) {
    return std::move(*reservation);
  }
  const std::string need = Cat("the request needs ", FormatSize(bytes), " of the daemon's memory");
  if (budget.AtCallerLimit(caller, bytes)) {
    shortages_.NoteRefused(caller, bytes);  // Another of its sessions may have regions to spare.
    Fail(ErrorCode::kOverloaded, need, ", but you hold ", FormatSize(budget.UsedBy(caller)),
         " of its --caller-memory of ", FormatSize(budget.caller_limit()));
  }
  shortages_.NoteRefused(Shortages::kEveryone, bytes);
  Fail(ErrorCode::kOverloaded, need, ", but ", FormatSize(budget.used()),
       " of its --host-memory of ", FormatSize(budget.limit()), " are in use");
}

std::vector<BufferPtr> Store::Reserve(const std::string& caller, std::span<const BufferSpec> specs,
                                      const HeldBytes& held) {
  int64_t total = 0;
  for (const BufferSpec& spec : specs) {
    total = CheckedMulAdd(1, Pool::BlockSize(spec.bytes), total, "the request");
  }
  Budget::Share reservation = ReserveBytes(caller, total, held);
  std::optional<Budget::Share> count = buffers_.TryTake(caller, std::ssize(specs));
  if (!count) RefuseCount(buffers_, caller, "matrices and results", "delete some");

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
