// An operand wherever it lies: here, or with the daemon as "@NAME" or "job:ID".
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "client/cli/axes.h"
#include "client/cli/operand_text.h"
#include "gemm/client.h"

namespace gemm {

inline constexpr std::string_view kHandlePrefix = "handle:";

inline bool IsName(std::string_view text) { return text.starts_with('@'); }
inline bool IsJob(std::string_view text) { return text.starts_with("job:"); }
inline bool IsStored(std::string_view text) { return IsName(text) || IsJob(text); }

/// The name in "@NAME". Throws kInvalidArgument.
std::string ParseName(std::string_view text);

/// Likewise, but "@OWNER/NAME" will do too.
std::string ParseQualifiedName(std::string_view text);

/// The id in "job:ID" or "ID". Throws kInvalidArgument.
std::string ParseJobId(std::string_view text);

/// A view of a source, with its NumPy axes. A vector is viewed as one row.
struct Array {
  std::variant<Loaded, StoredMatrix> source;
  SizedView sized;
  Extents extents;

  static Array Of(const Loaded& loaded);

  bool is_stored() const { return std::holds_alternative<StoredMatrix>(source); }

  /// It borrows from this.
  Operand operand() const;

  /// Its elements in this process. A stored one is fetched.
  Loaded Load(const Client& client) const;
};

/// Reads a local operand, and notes on standard error what was skipped; or finds a stored one, and
/// fetches none of it. A tensor's scale is left for the caller to apply. Throws Error.
Array OpenArray(const Client& client, std::string_view text, const OperandOptions& options);

/// Rounds a local array to `type`. Throws kInvalidArgument for a stored one of another type.
void ConvertArray(std::string_view text, Array& array, ElementType type);

/// What is to be fetched of a stored matrix.
struct Selection {
  StoredMatrix matrix;
  Extents extents;
};

/// Unlike an operand it may be a scalar, and a vector stays the row or column that it is.
Selection SelectStored(const Client& client, std::string_view text);

}  // namespace gemm
