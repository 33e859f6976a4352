#include "server/device/usable_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "common/os/process_limits.h"

namespace gemm {
namespace {

// A container may see its own group at the top of the mount, and none of the folders of `group`.
int64_t LeastLimit(const std::filesystem::path& mount, std::filesystem::path group,
                   const char* file) {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (group = group.relative_path();; group = group.parent_path()) {
    if (int64_t limit = 0; std::ifstream(mount / group / file) >> limit) {  // Or it is "max".
      least = std::min(least, limit);
    }
    if (group.empty()) return least;
  }
}

}  // namespace

int64_t UsableMemory(const std::filesystem::path& root) {
  int64_t usable = std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE), AddressSpaceLeft());
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH, and version 2 names no controller.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      usable = std::min(usable, LeastLimit(mount, group, "memory.max"));
    } else if (std::ranges::count(Split(controllers, ','), "memory") > 0) {
      usable = std::min(usable, LeastLimit(mount / "memory", group, "memory.limit_in_bytes"));
    }
  }
  return usable;
}

}  // namespace gemm
