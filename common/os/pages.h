// Large blocks of ordinary memory, in huge pages where the system has them: a fault for each small
// page would take longer than filling the block does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace gemm {

/// At least `bytes`, or nothing if the system refuses. The pages come when they are first touched.
std::span<std::byte> MapPages(int64_t bytes);

/// The same, with as many as it needs of the pages of `block`, which is gone in any case.
std::span<std::byte> RemapPages(std::span<std::byte> block, int64_t bytes);

/// Gives `bytes` their pages, unless the first has one. Their values stay. Returns whether it did.
bool TouchPages(std::span<std::byte> bytes) noexcept;

/// `block` may have the size that was asked for.
void UnmapPages(std::span<std::byte> block) noexcept;

}  // namespace gemm
