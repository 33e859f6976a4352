#include "server/store/store.h"

#include <algorithm>
#include <bit>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/os/pages.h"
#include "proto/wire/messages.h"

namespace gemm {

RingSize RingSize::AtMost(int64_t most) {
  constexpr int64_t kSlots = 32;
  const auto share = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
  const int64_t bytes = std::clamp(share, 64 * kKiB, 64 * kMiB);
  const int64_t slot_bytes = std::min(std::max(bytes / kSlots, 256 * kKiB), bytes / 4);
  return {bytes, slot_bytes, std::min(slot_bytes, wire::kMessagePieceBytes)};
}

std::byte* Store::HostMemory::Allocate(int64_t bytes) {
  store_.TrimHostPools();
  if (Pins(bytes)) return pinned_.Allocate(bytes);
  const std::span<std::byte> pages = MapPages(bytes);
  if (pages.empty()) Fail(ErrorCode::kOverloaded, "cannot allocate ", FormatSize(bytes));
  return pages.data();
}

void Store::HostMemory::Free(std::byte* memory, int64_t bytes) noexcept {
  Pins(bytes) ? pinned_.Free(memory, bytes) : UnmapPages({memory, static_cast<size_t>(bytes)});
}

Store::Store(Devices devices, const StoreOptions& options)
    : count_limit_(options.count_limit()),
      ring_size_(options.ring_size.value_or(
          RingSize::Within(std::min(options.host_bytes, options.caller_bytes)))),
      host_memory_(*this, devices.front()->host_allocator(), options.most_pinned_bytes),
      ring_memory_(*this, devices.front()->host_allocator(), INT64_MAX),
      shared_(options.shared_bytes),
      private_rings_(ring_memory_, options.host_bytes),
      host_(host_memory_, options.host_bytes,
            {.most = options.caller_bytes, .admins = options.admins}),
      buffers_(options.max_buffers, count_limit_),
      turns_(options.host_bytes),
      stager_(*devices.front(), ring_size_.bytes, ring_size_.slot_bytes) {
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
  if (bytes > budget.limit() - budget.used() || budget.AtCallerLimit(caller, bytes)) free_some_();
  const Time now = std::chrono::steady_clock::now();
  const int64_t free = budget.limit() - budget.used();
  const bool has_turn = turns_.Allows(owner, bytes, free, now);
  if (auto reservation = has_turn ? budget.TryTake(caller, bytes) : std::nullopt) {
    turns_.NoteGranted(owner, bytes);
    return std::move(*reservation);
  }
  const std::string need = Cat("the request needs ", FormatSize(bytes), " of the daemon's memory");
  if (budget.AtCallerLimit(caller, bytes)) {
    Fail(ErrorCode::kOverloaded, need, ", but you hold ", FormatSize(budget.UsedBy(caller)),
         " of its --caller-memory of ", FormatSize(budget.caller_limit()));
  }
  turns_.NoteRefused(owner, bytes, now);
  Fail(ErrorCode::kOverloaded, need, ", but ", FormatSize(budget.used()),
       " of its --host-memory of ", FormatSize(budget.limit()), " are in use",
       !has_turn && bytes <= free ? ", and another client is waiting for the rest" : "",
       budget.Holders(caller, FormatSize));
}

int64_t Store::RoomFor(const Owner& owner, int64_t wanted) {
  const Budget& budget = host_.budget();
  const auto room = [&] {
    return std::min({wanted, budget.limit() - budget.used(),
                     budget.caller_limit() - budget.UsedBy(owner.caller)});
  };
  if (room() < wanted) free_some_();
  return room();
}

std::array<Budget::Share, 2> Store::ReserveShared(const Owner& owner, int64_t bytes) {
  if (bytes > shared_.limit()) {
    Fail(ErrorCode::kTooLarge, FormatSize(bytes), " exceed the daemon's --shared-memory of ",
         FormatSize(shared_.limit()));
  }
  if (bytes > shared_.limit() - shared_.used()) free_some_();
  std::optional<Budget::Share> shared = shared_.TryTake(bytes);
  if (!shared) {
    Fail(ErrorCode::kOverloaded, "there is no room for ", FormatSize(bytes),
         " in the daemon's --shared-memory of ", FormatSize(shared_.limit()));
  }
  return {ReserveBytes(owner, bytes), std::move(*shared)};
}

void Store::TrimHostPools() {
  const int64_t room = host_.budget().limit() - shared_.used();
  host_.pool().FreeIdleAbove(room - private_rings_.held());
  private_rings_.FreeIdleAbove(room - host_.pool().held());
}

MemoryInfo Store::host_info() const {
  MemoryInfo info = host_.info();
  info.pooled_bytes += shared_.used() + private_rings_.held();
  return info;
}

std::vector<BufferPtr> Store::Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                      const HeldBytes& held) {
  const auto block_of = [](const BufferSpec& spec) {
    return spec.on_disk ? 0 : Pool::BlockSize(spec.bytes);
  };
  int64_t total = 0;
  for (const BufferSpec& spec : specs) {
    total = CheckedMulAdd(1, block_of(spec), total, "the request");
  }
  Budget::Share reservation = ReserveBytes(owner, total, held);
  std::optional<Budget::Share> count = buffers_.TryTake(owner.caller, std::ssize(specs));
  if (!count) RefuseCount(buffers_, owner.caller, "matrices and results", "delete some");

  std::vector<BufferPtr> buffers;
  buffers.reserve(specs.size());
  for (const BufferSpec& spec : specs) {
    const int64_t block = block_of(spec);
    // It is unfinished work until it is gone; or, if it may be stored, until it has been filled.
    const std::shared_ptr<const void> work = turns_.CountWork(owner, spec.on_disk ? 0 : spec.bytes);
    auto destroy = [this, until_gone = spec.reusable ? nullptr : work](Buffer* buffer) mutable {
      const std::unique_ptr<Buffer> owned(buffer);
      until_gone.reset();
      if (buffer->reusable()) ForgetOnDevices(*buffer);
    };
    Stager* const stager = host_memory_.Pins(block) ? nullptr : StagerOfUnpinned();
    buffers.emplace_back(new Buffer(spec, host_, stager, reservation.Split(block), count->Split(1)),
                         std::move(destroy));
    if (spec.reusable) buffers.back()->WhenSettled([work] {});
  }
  return buffers;
}

BufferPtr Store::BufferOf(const FilePtr& file) {
  BufferPtr buffer(new Buffer({file->size(), true, true}, host_, nullptr, {}, {}),
                   [this](Buffer* last) {
                     const std::unique_ptr<Buffer> owned(last);
                     ForgetOnDevices(*last);
                   });
  buffer->MoveTo(file, StagerOfUnpinned());
  buffer->Settle();
  return buffer;
}

void Store::ForgetOnDevices(const Buffer& buffer) {
  for (DeviceMemory& device : devices_) device.Forget(buffer);
}

double Store::caller_part() const {
  const Budget& budget = host_.budget();
  return std::min(1.0,
                  static_cast<double>(budget.caller_limit()) / static_cast<double>(budget.limit()));
}

std::vector<int> Store::DevicesWith(const Buffer& buffer) const {
  std::vector<int> holders;
  for (int i = 0; i < std::ssize(devices_); ++i) {
    if (devices_[i].AddressOf(buffer) != nullptr) holders.push_back(i);
  }
  return holders;
}

}  // namespace gemm
