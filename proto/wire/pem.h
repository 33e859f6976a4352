// Checks of certificates and keys, since gRPC answers a wrong one with no more than a failure.
#pragma once

#include <chrono>
#include <string_view>

namespace gemm::wire {

/// Refuses text that has no certificate, or one that is damaged or cut short.
void CheckAuthorities(std::string_view certificates);

/// Likewise, and unless `key` is the key of the first certificate, that has not expired, and
/// OpenSSL is willing to use them.
void CheckIdentity(std::string_view certificates, std::string_view key);

/// Refuses unless the first certificate's time has begun.
void CheckHasBegun(std::string_view certificates);

/// Of the one that expires first.
std::chrono::system_clock::time_point ExpiryOf(std::string_view certificates);

}  // namespace gemm::wire
