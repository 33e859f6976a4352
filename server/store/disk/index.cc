#include "server/store/disk/index.h"

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"
#include "server/store/disk/folder.h"

namespace gemm {
namespace {

// This is format 1. A change needs a new format, and a migration from this one.
constexpr const char* kTables = R"(
CREATE TABLE matrices (
  id TEXT PRIMARY KEY, owner TEXT NOT NULL, shared INTEGER NOT NULL, crc32 INTEGER NOT NULL,
  type TEXT NOT NULL, layout TEXT NOT NULL, batch INTEGER NOT NULL, rows INTEGER NOT NULL,
  cols INTEGER NOT NULL, axes TEXT, disk_bytes INTEGER NOT NULL, made_by TEXT
) WITHOUT ROWID;
CREATE INDEX matrices_by_job ON matrices (made_by) WHERE made_by IS NOT NULL;

CREATE TABLE names (
  owner TEXT NOT NULL, name TEXT NOT NULL, matrix TEXT NOT NULL, PRIMARY KEY (owner, name)
) WITHOUT ROWID;
CREATE INDEX names_by_matrix ON names (matrix);

CREATE TABLE jobs (
  number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, daemon TEXT,
  state TEXT NOT NULL, priority TEXT NOT NULL, name TEXT NOT NULL, submitted_ns INTEGER NOT NULL,
  type TEXT NOT NULL, layout TEXT NOT NULL, batch INTEGER NOT NULL, rows INTEGER NOT NULL,
  cols INTEGER NOT NULL, axes TEXT, request_id TEXT, fingerprint TEXT, reason TEXT, message TEXT,
  queued_ns INTEGER, uploading_ns INTEGER, computing_ns INTEGER, downloading_ns INTEGER,
  matrix TEXT, ttl_ns INTEGER NOT NULL, expires_ns INTEGER
);
CREATE INDEX jobs_by_owner ON jobs (owner);
CREATE INDEX jobs_by_daemon ON jobs (daemon, expires_ns);
CREATE INDEX jobs_by_request ON jobs (owner, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX jobs_by_matrix ON jobs (matrix) WHERE matrix IS NOT NULL;

CREATE TABLE owners (owner TEXT PRIMARY KEY, disk_bytes INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER matrix_added AFTER INSERT ON matrices BEGIN
  INSERT INTO owners VALUES (new.owner, new.disk_bytes)
    ON CONFLICT (owner) DO UPDATE SET disk_bytes = disk_bytes + new.disk_bytes;
END;
CREATE TRIGGER matrix_removed AFTER DELETE ON matrices BEGIN
  UPDATE owners SET disk_bytes = disk_bytes - old.disk_bytes WHERE owner = old.owner;
  DELETE FROM owners WHERE owner = old.owner AND disk_bytes = 0;
END;
)";

constexpr std::string_view kRowMajor = "row-major";
constexpr std::string_view kColumnMajor = "column-major";

std::string Deletion(std::string_view id) {
  return Cat("DELETE FROM matrices WHERE id = ", id,
             " AND NOT EXISTS (SELECT 1 FROM names WHERE matrix = ", id,
             ") AND NOT EXISTS (SELECT 1 FROM jobs WHERE matrix = ", id, ")");
}

// A matrix goes with the last name or job that refers to it.
std::string ReleaseTrigger(std::string_view name, std::string_view event) {
  return Cat("CREATE TRIGGER ", name, " AFTER ", event, " BEGIN ", Deletion("old.matrix"),
             "; END;");
}

}  // namespace

bool HasTables(Database& index) { return index.Integer("PRAGMA user_version") != 0; }

void CreateTables(Database& index) {
  // With a write-ahead log, a commit takes one sync, and no reader waits for it.
  index.Execute("PRAGMA journal_mode = WAL");
  index.Transact([&] {
    index.Execute(Cat(kTables, ReleaseTrigger("name_removed", "DELETE ON names"),
                      ReleaseTrigger("name_moved", "UPDATE OF matrix ON names"),
                      ReleaseTrigger("job_removed", "DELETE ON jobs"),
                      ReleaseTrigger("result_removed", "UPDATE OF matrix ON jobs"),
                      "PRAGMA user_version = ", Folder::kFormat));
  });
}

void DeleteIfUnused(Database& index, const std::string& id) { index.Run(Deletion("?1"), id); }

ShapeColumns ShapeColumns::Of(const Database::Rows& row, int first) {
  try {
    const std::string layout = row.Text(first + 1);
    if (layout != kRowMajor && layout != kColumnMajor) Refuse(Quote(layout), " is no layout");
    ShapeColumns shape{{.type = ParseElementType(row.Text(first)),
                        .rows = row.Integer(first + 3),
                        .cols = row.Integer(first + 4),
                        .layout = layout == kRowMajor ? Layout::kRowMajor : Layout::kColMajor,
                        .batch = row.Integer(first + 2)},
                       {}};
    if (!row.IsNull(first + 5)) shape.array_shape.emplace();
    if (const std::string axes = row.Text(first + 5); !axes.empty()) {
      for (const auto extent : Split(axes, ',')) shape.array_shape->push_back(ParseInteger(extent));
    }
    CheckView("a matrix", shape.view);
    CheckArrayShape(shape.array_shape, shape.view);
    return shape;
  } catch (const Error& error) {
    Fail(ErrorCode::kSystem, "the data folder's index.db is damaged: ", error.what());
  }
}

std::string_view ShapeColumns::layout() const {
  return view.layout == Layout::kRowMajor ? kRowMajor : kColumnMajor;
}

std::optional<std::string> ShapeColumns::axes() const {
  if (!array_shape) return std::nullopt;
  std::string text;
  for (const int64_t extent : *array_shape) text += Cat(text.empty() ? "" : ",", extent);
  return text;
}

std::string MatrixRow::Columns() {
  return Cat("id, matrices.owner, shared, crc32, ", kShapeColumns);
}

MatrixRow MatrixRow::Of(const Database::Rows& row, int first) {
  return {row.Text(first), row.Text(first + 1), row.Integer(first + 2) != 0,
          static_cast<uint32_t>(row.Integer(first + 3)), ShapeColumns::Of(row, first + 4)};
}

void MatrixRow::Insert(Database& index, int64_t file_bytes, const std::string& job) const {
  const ViewSpec& view = shape.view;
  index.Run(
      "INSERT INTO matrices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, '')) "
      "ON CONFLICT DO NOTHING",
      id, owner, shared, checksum, Name(view.type), shape.layout(), view.batch, view.rows,
      view.cols, shape.axes(), file_bytes, job);
}

}  // namespace gemm
