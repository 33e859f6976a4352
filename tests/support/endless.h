#pragma once

#include <cstdint>
#include <vector>

#include "gemm/client.h"

namespace gemm::test {

/// A job of hours, made of overlapping views of 2 MB.
inline Job SubmitEndless(const Client& client) {
  const std::vector<int8_t> ones(2'000'000, 1);
  const StoredMatrix rows = client.Put(RowMajor(ones, 1, std::ssize(ones)))
                                .Viewed({.type = ElementType::kI8,
                                         .rows = 1,
                                         .cols = 1'000'000,
                                         .batch = 1'000'000,
                                         .batch_stride = 1});
  return client.Submit(rows, rows.Transposed());
}

}  // namespace gemm::test
