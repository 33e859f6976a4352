#pragma once

#include <string_view>

#include "gemm/client.h"

namespace gemm {

constexpr std::string_view TransportName(Transport transport) {
  switch (transport) {
    case Transport::kInline: return "inline";
    case Transport::kStream: return "stream";
    case Transport::kSharedMemory: return "shared-memory";
  }
  return "unknown";
}

}  // namespace gemm
