#include "server/store/store.h"

#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {

Store::Store(Devices devices, const StoreOptions& options)
    : count_limit_(options.count_limit()),
      host_(devices.front()->host_allocator(), options.host_bytes, {options.caller_bytes}),
      buffers_(options.max_buffers, count_limit_),
      shortages_(options.shared_bytes / 8),
      turns_(options.host_bytes) {
  for (size_t i = 0; i < devices.size(); ++i) {
    devices_.emplace_back(devices[i]->device_allocator(), options.device_bytes.at(i));
  }
}

Budget::Share Store::ReserveBytes(const Owner& owner, int64_t bytes, const HeldBytes& held) {
  const std::string& caller = owner.caller;
  Budget& budget = host_.budget();
  const auto refuse_above = [](int64_t needed, std::string_view flag, int64_t limit) {
    if (needed <= limit) return;
    Fail(ErrorCode::kTooLarge, "the request needs ", FormatSize(needed),
         " of the daemon's memory, but its ", flag, " is ", FormatSize(limit));
  };
  refuse_above(bytes + held.all, "--host-memory", budget.limit());
  refuse_above(bytes + held.own, "--caller-memory", budget.caller_limit());
  const Time now = std::chrono::steady_clock::now();
  const int64_t free = budget.limit() - budget.used();
  const bool has_turn = turns_.Allows(owner, bytes, free, now);
  if (auto reservation = has_turn ? budget.TryTake(caller, bytes) : std::nullopt) {
    turns_.NoteGranted(owner, bytes);
    return std::move(*reservation);
  }
  const std::string need = Cat("the request needs ", FormatSize(bytes), " of the daemon's memory");
  if (budget.AtCallerLimit(caller, bytes)) {
    shortages_.NoteRefused(caller, bytes);  // Another of its sessions may have regions to spare.
    Fail(ErrorCode::kOverloaded, need, ", but you hold ", FormatSize(budget.UsedBy(caller)),
         " of its --caller-memory of ", FormatSize(budget.caller_limit()));
  }
  turns_.NoteRefused(owner, bytes, now);
  shortages_.NoteRefused(Shortages::kEveryone, bytes);
  Fail(ErrorCode::kOverloaded, need, ", but ", FormatSize(budget.used()),
       " of its --host-memory of ", FormatSize(budget.limit()), " are in use",
       !has_turn && bytes <= free ? ", and another client is waiting for the rest" : "");
}

std::vector<BufferPtr> Store::Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                      const HeldBytes& held) {
  int64_t total = 0;
  for (const BufferSpec& spec : specs) {
    total = CheckedMulAdd(1, Pool::BlockSize(spec.bytes), total, "the request");
  }
  Budget::Share reservation = ReserveBytes(owner, total, held);
  std::optional<Budget::Share> count = buffers_.TryTake(owner.caller, std::ssize(specs));
  if (!count) RefuseCount(buffers_, owner.caller, "matrices and results", "delete some");

  std::vector<BufferPtr> buffers;
  buffers.reserve(specs.size());
  for (const BufferSpec& spec : specs) {
    const int64_t block = Pool::BlockSize(spec.bytes);
    // It is unfinished work until it is gone; or, if it may be stored, until it has been filled.
    const std::shared_ptr<const void> work = turns_.CountWork(owner, spec.bytes);
    auto destroy = [this, until_gone = spec.reusable ? nullptr : work](Buffer* buffer) mutable {
      const std::unique_ptr<Buffer> owned(buffer);
      until_gone.reset();
      if (!buffer->reusable()) return;
      for (DeviceMemory& device : devices_) device.Forget(*buffer);
    };
    buffers.emplace_back(new Buffer(spec, host_, reservation.Split(block), count->Split(1)),
                         std::move(destroy));
    if (spec.reusable) buffers.back()->WhenSettled([work] {});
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
