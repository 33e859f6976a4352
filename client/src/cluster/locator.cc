#include "client/src/cluster/locator.h"

#include <chrono>
#include <thread>

#include "client/src/transport/waiting.h"
#include "common/base/text.h"

namespace gemm {

// A daemon claims its socket before it opens its devices, which takes seconds.
void Locator::WaitWhileStarting() const {
  const Address address = given_ ? *given_ : Address::Default();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (address.is_unix() && address.IsClaimed() && !address.HasListener()) {
    if (std::chrono::steady_clock::now() > deadline) {
      Fail(ErrorCode::kUnavailable, "the gemmd at ", Quote(address.ToString()),
           " has not begun to listen in a minute");
    }
    CheckInterruption();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::optional<Address> Locator::Running() {
  if (given_) return given_;
  if (daemon_ && daemon_->address().HasListener()) return daemon_->address();
  SetDaemon(nullptr);
  if (const Address address = Address::Default(); address.HasListener()) {
    const auto lock = LockOutForks();
    given_ = address;
  }
  return given_;
}

void Locator::SetDaemon(std::unique_ptr<DaemonProcess> daemon) {
  const auto lock = LockOutForks();
  daemon_.swap(daemon);  // The old one ends after the lock.
}

Address Locator::Find(bool for_call, bool reached_before) {
  const bool may_start = for_call && !program_.empty();
  if ((for_call && !reached_before) || (may_start && !Running())) WaitWhileStarting();
  if (const std::optional<Address> address = Running()) return *address;
  if (!may_start) {
    Fail(ErrorCode::kUnavailable, "no gemmd is running at ", Quote(Address::Default().ToString()),
         "; start one with 'gemmd &', or give another's address in GEMM_SERVER");
  }
  SetDaemon(
      std::make_unique<DaemonProcess>(program_, DaemonProcess::PrivateArguments(PrivateAddress())));
  return daemon_->address();
}

}  // namespace gemm
