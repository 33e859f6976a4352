#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace gemm {

/// Makes and reads the ids of one run of the daemon, such as "3f9c01ab52de-j17". Thread-safe.
class Ids {
 public:
  struct Kind {
    char letter;
    std::string_view noun;
  };
  static constexpr Kind kSession{'s', "session"};
  static constexpr Kind kMatrix{'m', "matrix"};
  static constexpr Kind kJob{'j', "job"};
  static constexpr Kind kFile{'f', "file"};

  Ids();

  /// Part of every id, so that one from before a restart is never taken for a new one.
  const std::string& boot_id() const { return boot_id_; }

  /// Higher than all before it.
  int64_t NewNumber() { return ++last_number_; }
  std::string Format(const Kind& kind, int64_t number) const;

  /// Whether `id` has the form of that kind, from any run.
  static bool Is(const Kind& kind, std::string_view id);

  /// Whether it has that form, and another run made it.
  bool IsForeign(const Kind& kind, std::string_view id) const {
    return Is(kind, id) && !id.starts_with(boot_id_);
  }
  static std::string_view BootIdOf(std::string_view id) { return id.substr(0, id.find('-')); }

  /// The id of a matrix in the data folder ends in "." and that of its file, by which later runs
  /// know it. FileIn gives nothing for another.
  static std::string WithFile(const std::string& id, const std::string& file) {
    return id + '.' + file;
  }
  static std::string_view FileIn(std::string_view id);

  /// Throws kInvalidArgument if it has not that form, kServerRestarted if it is from another run,
  /// and kNotFound if this run has not made it.
  int64_t NumberOf(const Kind& kind, std::string_view id) const;

 private:
  const std::string boot_id_;
  std::atomic<int64_t> last_number_ = 0;
};

}  // namespace gemm
