#pragma once

#include <string_view>
#include <thread>

#include "gemm/client.h"

namespace gemm {

/// While it lives, and once it has for a moment, a bar on standard error shows `activity`, or how
/// far the client's transfer has come. It shows nothing unless that is a terminal with this process
/// in the foreground, and leaves nothing there. Print nothing meanwhile.
class ProgressBar {
 public:
  /// It borrows both.
  explicit ProgressBar(std::string_view activity, const Client* client = nullptr);

 private:
  std::jthread painter_;
};

template <class Body>
auto WithProgress(std::string_view activity, Body body, const Client* client = nullptr) {
  const ProgressBar bar(activity, client);
  return body();
}

}  // namespace gemm
