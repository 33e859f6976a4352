// The tables of a data folder's index, and the rows that describe its matrices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gemm/view.h"
#include "server/store/disk/database.h"

namespace gemm {

bool HasTables(Database& index);
void CreateTables(Database& index);

/// Deletes the row of a matrix unless a name or a job refers to it.
void DeleteIfUnused(Database& index, const std::string& id);

/// Several tables describe a packed matrix by these columns.
inline constexpr const char* kShapeColumns = "type, layout, batch, rows, cols, axes";

struct ShapeColumns {
  /// Reads kShapeColumns, which begin at `first`. Throws if they make no sense.
  static ShapeColumns Of(const Database::Rows& row, int first);

  std::string_view layout() const;
  std::optional<std::string> axes() const;

  ViewSpec view;
  ArrayShape array_shape;
};

struct MatrixRow {
  /// Columns for a query on `matrices`, which Of reads from `first` on.
  static std::string Columns();
  static MatrixRow Of(const Database::Rows& row, int first = 0);

  /// `job` is the id of the job that made it, or empty. It does nothing if the row is there.
  void Insert(Database& index, int64_t file_bytes, const std::string& job) const;

  std::string id;
  std::string owner;
  bool shared = false;
  uint32_t checksum = 0;
  ShapeColumns shape;
};

}  // namespace gemm
