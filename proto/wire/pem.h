// Checks of certificates and keys, since gRPC answers a wrong one with no more than a failure.
#pragma once

#include <string_view>

namespace gemm::wire {

/// Refuses text that has no certificate.
void CheckAuthorities(std::string_view certificates);

/// Refuses unless `key` is the key of the first certificate, and that has not expired.
void CheckIdentity(std::string_view certificates, std::string_view key);

}  // namespace gemm::wire
