// The servers that a client's addresses stand for.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/session/session.h"
#include "common/os/address.h"
#include "common/os/clock.h"

namespace gemm {

/// Thread-safe. Names are looked up on first use, and again as they grow stale.
class Roster {
 public:
  struct Member {
    Member(std::string address, std::shared_ptr<Session> own)
        : key(std::move(address)), session(std::move(own)) {}

    const std::string key;  ///< Its address as it was written, or its number if that has several.
    const std::shared_ptr<Session> session;
    std::atomic<int> calls = 0;
    std::atomic<Time> shunned_until{};
  };
  using MemberPtr = std::shared_ptr<Member>;
  /// In the order of their keys, and never empty.
  using Members = std::shared_ptr<const std::vector<MemberPtr>>;

  /// As Address::LookUp.
  using LookUp = std::function<std::vector<std::string>(const Address&)>;

  static constexpr std::chrono::seconds kFreshFor{30};
  static constexpr size_t kMostAddresses = 1024;

  /// `servers` has addresses with commas between, or is empty for the default. Refuses any that is
  /// malformed, or not safe for the token.
  Roster(std::string_view servers, std::shared_ptr<const SessionSettings> settings, LookUp look_up);

  /// Blocks while this thread looks names up. A name that cannot be keeps its last addresses.
  Members members();

  /// A server has failed, so its name may lead elsewhere by now.
  void Doubt();

 private:
  struct Entry {
    Address address;
    std::vector<std::string> numbers{};
  };

  void Refresh();
  Members Gather() const;

  const std::shared_ptr<const SessionSettings> settings_;
  const LookUp look_up_;
  bool has_names_ = false;  // If not, nothing below changes.
  std::mutex looking_up_;   // Guards entries_. Taken before mutex_.
  std::vector<Entry> entries_;
  std::mutex mutex_;  // Guards all that follows.
  Members members_;
  Time looked_up_;
  Duration fresh_for_{};
};

}  // namespace gemm
