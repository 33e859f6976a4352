#pragma once

#include <list>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "common/os/address.h"
#include "common/os/descriptor.h"
#include "server/frontend/frontend.h"

namespace gemm {

/// Serves /metrics, /healthz and /readyz over plain HTTP, one request on each connection.
///
/// One thread polls all connections and waits for none, and the oldest makes way for a newcomer. So
/// no number of slow peers holds up a probe, as they do in a server with a thread for each.
class Monitor {
 public:
  /// Throws kSystem unless it can listen on `address`, which is TCP.
  Monitor(Address address, Frontend& frontend);
  ~Monitor();

  /// With the port that the system chose in place of 0.
  const Address& address() const { return address_; }

 private:
  struct Exchange {
    Descriptor socket;
    std::string request{};
    std::string unsent{};
  };

  void Run(const std::stop_token& stop);
  void Accept(const Descriptor& listener);
  bool Advance(Exchange& exchange) const;
  std::string Answer(std::string_view request) const;

  Address address_;
  Frontend& frontend_;
  const std::vector<Descriptor> listeners_;
  std::list<Exchange> exchanges_;  // The oldest first.
  std::jthread thread_;
};

}  // namespace gemm
