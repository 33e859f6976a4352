#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace gemm {

/// One connection to an SQLite file, for one thread at a time. Failures throw kSystem, and name the
/// file.
class Database {
 public:
  /// A statement that is running. It must end before the same one starts again.
  class Rows {
   public:
    /// Moves to the next row, or at first to the first. False if there is none.
    bool Next();

    bool IsNull(int column) const;
    int64_t Integer(int column) const;
    std::string Text(int column) const;  ///< Empty for NULL.

   private:
    friend class Database;
    Rows(Database& database, sqlite3_stmt* statement);

    void Bind(int64_t value);
    void Bind(std::string_view text);
    void Bind(std::nullopt_t);
    template <class T>
    void Bind(const std::optional<T>& value) {
      value ? Bind(*value) : Bind(std::nullopt);
    }

    Database* database_;
    std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
    int bound_ = 0;
  };

  /// The file must exist, and may be empty.
  explicit Database(std::filesystem::path path);

  /// Reads all of it.
  void CheckIntegrity();

  /// Moves the write-ahead log into the file, and empties it. False if it cannot just now.
  bool TryCheckpoint();

  /// Any number of statements, without parameters.
  void Execute(const std::string& script);

  template <class... Values>
  Rows Query(const std::string& sql, const Values&... values) {
    Rows rows(*this, Prepare(sql));
    (rows.Bind(values), ...);
    return rows;
  }

  template <class... Values>
  void Run(const std::string& sql, const Values&... values) {
    Query(sql, values...).Next();
  }

  /// The first column of the first row, or 0 if there is none.
  template <class... Values>
  int64_t Integer(const std::string& sql, const Values&... values) {
    Rows rows = Query(sql, values...);
    return rows.Next() ? rows.Integer(0) : 0;
  }

  /// Does all of `body` or none, while no other connection writes.
  void Transact(const std::function<void()>& body);

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  sqlite3_stmt* Prepare(const std::string& sql);
  void Check(int result) const;

  const std::filesystem::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string, Statement> statements_;
};

}  // namespace gemm
