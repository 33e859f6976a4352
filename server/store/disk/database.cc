#include "server/store/disk/database.h"

#include <sqlite3.h>

#include <utility>

#include "common/base/text.h"
#include "server/store/disk/files.h"

namespace gemm {
namespace {

constexpr int kBusyMilliseconds = 60'000;  // Another daemon's commit, or a backup.

}  // namespace

Database::Rows::Rows(Database& database, sqlite3_stmt* statement)
    : database_(&database), statement_(statement, sqlite3_reset) {}

bool Database::Rows::Next() {
  const int result = sqlite3_step(statement_.get());
  if (result != SQLITE_ROW && result != SQLITE_DONE) database_->Check(result);
  return result == SQLITE_ROW;
}

bool Database::Rows::IsNull(int column) const {
  return sqlite3_column_type(statement_.get(), column) == SQLITE_NULL;
}

int64_t Database::Rows::Integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

std::string Database::Rows::Text(int column) const {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  if (text == nullptr) return "";
  return {text, static_cast<size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Database::Rows::Bind(int64_t value) {
  database_->Check(sqlite3_bind_int64(statement_.get(), ++bound_, value));
}

void Database::Rows::Bind(std::string_view text) {
  database_->Check(sqlite3_bind_text64(statement_.get(), ++bound_, text.empty() ? "" : text.data(),
                                       text.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Database::Rows::Bind(std::nullopt_t) {
  database_->Check(sqlite3_bind_null(statement_.get(), ++bound_));
}

Database::Database(std::filesystem::path path)
    : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int result = sqlite3_open_v2(path_.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
  connection_.reset(opened);
  Check(result);
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
  Execute("PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY");
}

void Database::CheckIntegrity() {
  Rows rows = Query("PRAGMA integrity_check");
  if (rows.Next() && rows.Text(0) != "ok") {
    Fail(ErrorCode::kSystem, QuotePath(path_), " is damaged: ", Escape(rows.Text(0)));
  }
}

bool Database::TryCheckpoint() {
  sqlite3_busy_timeout(connection_.get(), 0);
  const int result = sqlite3_wal_checkpoint_v2(connection_.get(), "main",
                                               SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_timeout(connection_.get(), kBusyMilliseconds);
  return result == SQLITE_OK;
}

void Database::Execute(const std::string& script) {
  Check(sqlite3_exec(connection_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

void Database::Transact(const std::function<void()>& body) {
  Run("BEGIN IMMEDIATE");
  try {
    body();
    Run("COMMIT");
  } catch (const std::exception&) {
    // It fails only where SQLite has rolled back by itself.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

sqlite3_stmt* Database::Prepare(const std::string& sql) {
  if (const auto found = statements_.find(sql); found != statements_.end()) {
    return found->second.get();
  }
  sqlite3_stmt* statement = nullptr;
  Check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr));
  statements_.emplace(sql, Statement(statement, sqlite3_finalize));
  return statement;
}

void Database::Check(int result) const {
  if (result == SQLITE_OK) return;
  const int cause = sqlite3_system_errno(connection_.get());
  const bool by_system = cause != 0 && (result == SQLITE_IOERR || result == SQLITE_CANTOPEN);
  Fail(ErrorCode::kSystem, QuotePath(path_), ": ", Escape(sqlite3_errmsg(connection_.get())),
       by_system ? Cat(" (", SystemMessage(cause), ")") : "");
}

}  // namespace gemm
