#include "client/blas/sender/speed_file.h"

#include <atomic>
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

fs::path SpeedFolder() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "gemmd/speeds";
  const char* const home = std::getenv("HOME");
  if (home == nullptr || *home != '/') Refuse("neither XDG_CACHE_HOME nor HOME names a folder");
  return fs::path(home) / ".cache/gemmd/speeds";
}

// Nothing if the file is missing or damaged.
std::optional<Figures> ReadFigures(const fs::path& path, const std::string& subject,
                                   Figures figures) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  std::string text;
  if (!std::getline(file, text) || text != subject) return std::nullopt;
  for (auto& [name, value] : figures) {
    if (!(file >> text >> value) || text != name || value <= 0) return std::nullopt;
  }
  return file.eof() ? std::nullopt : std::optional(figures);  // It may end inside a number.
}

void WriteFigures(const fs::path& path, const std::string& subject, const Figures& figures) {
  fs::create_directories(path.parent_path());
  const fs::path draft = path.string() + "." + RandomName();
  std::ofstream file(draft);
  file.imbue(std::locale::classic());
  file << subject << '\n';
  for (const auto& [name, value] : figures) file << name << ' ' << value << '\n';
  file.close();
  std::error_code taken;
  if (file) fs::create_hard_link(draft, path, taken);
  if (taken && !ReadFigures(path, subject, figures)) fs::rename(draft, path);
  fs::remove(draft);
}

}  // namespace

Figures KeptFigures(const std::string& subject, const Figures& wanted,
                    const std::function<Figures()>& measure) {
  const auto path = [&] { return SpeedFolder() / Cat(std::hash<std::string>()(subject)); };
  try {
    if (const auto kept = ReadFigures(path(), subject, wanted)) return *kept;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): writing fails likewise, and says so.
  }
  Figures figures = measure();
  try {
    WriteFigures(path(), subject, figures);
    if (const auto kept = ReadFigures(path(), subject, wanted)) return *kept;
    Refuse(Quote(path().string()), " cannot be written");
  } catch (const std::exception& error) {
    if (static std::atomic<bool> warned = false; !warned.exchange(true)) {
      std::fprintf(stderr, "gemm_blas: each run must measure the speeds again: %s\n", error.what());
    }
  }
  return figures;
}

}  // namespace gemm::blas
