// What a test may need of the machine, and how it is skipped without it.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "server/device/cuda/cuda_device.h"

/// With GEMM_TEST_REQUIRE_GPU set, a missing GPU fails the test.
#define SKIP_WITHOUT_GPU()                                               \
  if (const auto no_gpu = ::gemm::WhyNoCuda()) {                         \
    ASSERT_EQ(std::getenv("GEMM_TEST_REQUIRE_GPU"), nullptr) << *no_gpu; \
    GTEST_SKIP() << "needs a GPU: " << *no_gpu;                          \
  }

#define SKIP_UNLESS_HUGE_IS_ASKED_FOR()                                  \
  if (std::getenv("GEMM_TEST_HUGE") == nullptr) {                        \
    GTEST_SKIP() << "takes several GiB; set GEMM_TEST_HUGE=1 to run it"; \
  }
