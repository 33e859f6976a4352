#include "tests/support/temporary_folder.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "common/base/text.h"

namespace gemm::test {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "gemm-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) Fail(ErrorCode::kSystem, "cannot make ", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::Write(std::string_view name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

std::string TemporaryFolder::Read(std::string_view name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return bytes.str();
}

}  // namespace gemm::test
