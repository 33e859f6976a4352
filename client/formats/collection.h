// A file that holds arrays by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/loaded.h"
#include "client/formats/read_options.h"

namespace gemm {

inline constexpr std::string_view kItIsText = "it is text";

/// Something that a file holds.
struct Entry {
  std::string name;
  Extents extents{};
  ElementType type = ElementType::kF64;  ///< What it is read as.
  std::string problem{};                 ///< Why it cannot be read, as in "it is a cell array".

  bool is_readable() const { return problem.empty(); }
  int64_t bytes() const;  ///< Once it has been read.
};

/// It borrows the file's bytes. Every method throws kInvalidArgument for a damaged file.
class Collection {
 public:
  virtual ~Collection() = default;

  /// Everything in the file, readable or not.
  virtual std::vector<Entry> List() = 0;

  virtual std::optional<Entry> Find(const std::string& name);

  /// The slice of a readable entry. The result may view the file.
  virtual Loaded Read(const Entry& entry, const ReadOptions& options) = 0;
};

struct ChosenEntry {
  Entry entry;
  bool passes_over_others = false;
};

/// The entry of that name, or else the only one that is not text or a scalar. `path` is the file's,
/// for messages.
ChosenEntry ChooseEntry(Collection& collection, const std::optional<std::string>& name,
                        std::string_view path, const ReadOptions& options);

/// Reads that entry.
Loaded ReadEntry(Collection& collection, const std::optional<std::string>& name,
                 std::string_view path, const ReadOptions& options);

/// Fills in the entry with `describe`, and takes what that refuses as its problem.
template <class Describe>
Entry DescribeEntry(std::string name, Describe describe) {
  Entry entry{std::move(name)};
  try {
    describe(entry);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    entry.problem = error.what();
  }
  return entry;
}

}  // namespace gemm
