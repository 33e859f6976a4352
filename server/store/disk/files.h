// The system calls that the data folder is written with. They block, throw kSystem, and name the
// file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "common/os/descriptor.h"

namespace gemm {

/// Unlike Quote, it never shortens.
std::string QuotePath(const std::filesystem::path& path);

/// Throws "cannot `verb` 'PATH': " and the text of errno, unless `ok`.
void CheckFileCall(bool ok, std::string_view verb, const std::filesystem::path& path);

/// A file that it creates is this user's alone.
Descriptor OpenFile(const std::filesystem::path& path, int flags);

/// Opens the file, calls `write`, and closes it, which is when NFS reports a failed write.
void WithFileOpen(const std::filesystem::path& path, int flags,
                  const std::function<void(const Descriptor&)>& write);

void WriteAt(const Descriptor& file, const std::filesystem::path& path, int64_t offset,
             std::span<const std::byte> bytes);

/// Of a file its contents, and of a folder its entries, then outlast a power cut.
void Sync(const std::filesystem::path& path);

/// Syncs the file, renames it, and syncs its new folder.
void Publish(const std::filesystem::path& from, const std::filesystem::path& to);

/// With its parents, each this user's alone, and synced.
void MakeFolder(const std::filesystem::path& path);

}  // namespace gemm
