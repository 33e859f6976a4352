#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <string>

#include "common/base/text.h"

namespace gemm {

/// From the kernel. Making a std::random_device takes a tenth of a millisecond in a virtual
/// machine.
inline uint64_t RandomNumber() {
  uint64_t number = 0;
  if (getentropy(&number, sizeof number) != 0) {
    Fail(ErrorCode::kSystem, "the system gives no random numbers: ", SystemMessage(errno));
  }
  return number;
}

/// Digits and a hyphen, which cannot be guessed.
inline std::string RandomName() { return Cat(RandomNumber(), "-", RandomNumber()); }

}  // namespace gemm
