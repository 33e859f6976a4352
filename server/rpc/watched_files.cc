#include "server/rpc/watched_files.h"

#include <spdlog/spdlog.h>

#include <filesystem>
#include <utility>

#include "common/base/text.h"
#include "common/os/settings_file.h"

namespace gemm {
namespace {

bool IsPipeOrDevice(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

}  // namespace

WatchedFiles::WatchedFiles(std::string subject, std::vector<File> files, Apply apply)
    : subject_(std::move(subject)), files_(std::move(files)), apply_(std::move(apply)) {
  for (const File& file : files_) {
    piped_.push_back(IsPipeOrDevice(file.path));
    applied_.texts.push_back(About(file.flag, [&] { return ReadSettingsFile(file.path); }));
  }
  apply_(applied_.texts);
  latest_ = applied_;
}

WatchedFiles::Reading WatchedFiles::Read() const {
  try {
    Reading reading = applied_;
    for (size_t i = 0; i < files_.size(); ++i) {
      if (piped_[i]) continue;
      const std::string& path = files_[i].path;
      reading.texts[i] = About(files_[i].flag, [&] {
        if (IsPipeOrDevice(path)) Refuse(Quote(path), " is no longer a regular file");
        return ReadSettingsFile(path);
      });
    }
    return reading;
  } catch (const std::exception&) {
    return {{}, CurrentError().what()};
  }
}

void WatchedFiles::Check(Time now, bool at_once) {
  if (Reading reading = Read(); reading != latest_) {
    latest_ = std::move(reading);
    latest_since_ = now;
  }
  const bool in_effect = latest_ == applied_ && !refused_;
  if (at_once || in_effect) complaint_.clear();
  if (in_effect || (!at_once && now - latest_since_ < kSettlingTime)) return;
  if (!latest_.failure.empty()) {
    Complain(latest_.failure);
    return;
  }
  for (size_t i = 0; i < files_.size(); ++i) {
    if (at_once || now - latest_since_ >= kSettlingTimeIfEmpty) break;
    if (!Trim(latest_.texts[i]).empty()) continue;
    Complain(Cat(files_[i].flag, ": ", Quote(files_[i].path), " is empty, and has ",
                 kSettlingTimeIfEmpty.count(), " s to be written"));
    return;
  }
  try {
    apply_(latest_.texts);
  } catch (const std::exception&) {
    refused_ = true;
    Complain(CurrentError().what());
    return;
  }
  applied_ = latest_;
  refused_ = false;
  complaint_.clear();
  spdlog::info("took the new {}", subject_);
}

void WatchedFiles::Complain(const std::string& cause) {
  if (std::exchange(complaint_, cause) == cause) return;
  spdlog::warn("keeping the last good {}: {}", subject_, cause);
}

}  // namespace gemm
