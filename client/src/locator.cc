#include "client/src/locator.h"

#include <chrono>
#include <thread>

#include "client/src/interruption.h"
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
    Interruption::Check();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::optional<Address> Locator::Running() {
  if (given_) return given_;
  if (daemon_ && daemon_->address().HasListener()) return daemon_->address();
  daemon_.reset();
  if (const Address address = Address::Default(); address.HasListener()) given_ = address;
  return given_;
}

Address Locator::Find() {
  if (const std::optional<Address> address = Running()) return *address;
  Fail(ErrorCode::kUnavailable, "no gemmd is running at ", Quote(Address::Default().ToString()),
       "; start one with 'gemmd &', or give another's address in GEMM_SERVER");
}

Address Locator::FindOrStart() {
  if (program_.empty()) return Find();
  if (!Running()) WaitWhileStarting();
  if (const std::optional<Address> address = Running()) return *address;
  daemon_ = std::make_unique<DaemonProcess>(program_, DaemonProcess::PrivateArguments());
  return daemon_->address();
}

}  // namespace gemm
