#include "client/blas/sender/speed_file.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "common/base/text.h"
#include "common/os/random.h"

namespace gemm::blas {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSpeedFields = {
    std::pair{"own_flops", &Speeds::own_flops}, std::pair{"server_flops", &Speeds::server_flops},
    std::pair{"link_bytes", &Speeds::link_bytes}, std::pair{"call_seconds", &Speeds::call_seconds}};

fs::path SpeedFolder() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "gemmd/speeds";
  const char* const home = std::getenv("HOME");
  if (home == nullptr || *home != '/') Refuse("neither XDG_CACHE_HOME nor HOME names a folder");
  return fs::path(home) / ".cache/gemmd/speeds";
}

// Nothing if the file is missing or damaged.
std::optional<Speeds> ReadSpeeds(const fs::path& path, const std::string& subject) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  std::string text;
  if (!std::getline(file, text) || text != subject) return std::nullopt;
  Speeds speeds;
  for (const auto& [name, field] : kSpeedFields) {
    if (!(file >> text >> speeds.*field) || text != name || speeds.*field <= 0) return std::nullopt;
  }
  return file.eof() ? std::nullopt
                    : std::optional(speeds);  // It may end in the middle of a number.
}

void WriteSpeeds(const fs::path& path, const std::string& subject, const Speeds& speeds) {
  fs::create_directories(path.parent_path());
  const fs::path draft = path.string() + "." + RandomName();
  std::ofstream file(draft);
  file.imbue(std::locale::classic());
  file << subject << '\n';
  for (const auto& [name, field] : kSpeedFields) file << name << ' ' << speeds.*field << '\n';
  file.close();
  std::error_code taken;
  if (file) fs::create_hard_link(draft, path, taken);
  if (taken && !ReadSpeeds(path, subject)) fs::rename(draft, path);
  fs::remove(draft);
}

}  // namespace

Speeds KeptSpeeds(const std::string& subject, const std::function<Speeds()>& measure) {
  const auto path = [&] { return SpeedFolder() / Cat(std::hash<std::string>()(subject)); };
  try {
    if (const std::optional<Speeds> kept = ReadSpeeds(path(), subject)) return *kept;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): writing fails likewise, and says so.
  }
  const Speeds speeds = measure();
  try {
    WriteSpeeds(path(), subject, speeds);
    if (const std::optional<Speeds> kept = ReadSpeeds(path(), subject)) return *kept;
    Refuse(Quote(path().string()), " cannot be written");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gemm_blas: each run must measure the speeds again: %s\n", error.what());
  }
  return speeds;
}

}  // namespace gemm::blas
