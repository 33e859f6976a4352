#include "client/blas/sender/choice.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <map>
#include <mutex>

#include "client/blas/sender/connection.h"
#include "client/blas/sender/speed_file.h"
#include "client/blas/sender/speeds.h"
#include "common/base/text.h"
#include "common/ops/routine.h"
#include "common/os/fork.h"
#include "common/os/parallel.h"

namespace gemm::blas {
namespace {

// 512-bit vectors, with two fused multiply-adds in each cycle of 4 GHz. A call that beats this on
// every core needs no measurement of the program's library.
double MostFlopsOfCores(ElementType type) {
  return 4e9 * 4 * (64.0 / static_cast<double>(SizeOf(type))) * UsableCores();
}

// A program that lowers its library's threads as it runs, as scikit-learn does, has threads of its
// own, and those would share the link and the server.
int CallersWith(int threads) {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  const bool by_user = std::ranges::any_of(
      std::array{"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}, is_set);
  return threads == 1 && !by_user ? UsableCores() : 1;
}

std::string SubjectOf(ElementType type, std::string_view what) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return EscapeWhole(Cat(type, " on ", host.data(), " with ", UsableCores(), " cores: ", what));
}

ServerSpeeds KeptSpeedsOf(const ServerInfo& server, ElementType type) {
  const auto named = [](const ServerSpeeds& speeds) {
    return Figures{{"call_seconds", speeds.call_seconds},
                   {"link_bytes", speeds.link_bytes},
                   {"server_flops", speeds.flops}};
  };
  // A private daemon has a new socket each time.
  const std::string place = server.address.starts_with("unix:") ? "a local socket" : server.address;
  const Figures kept =
      KeptFigures(SubjectOf(type, Cat(server.devices.at(0).name, " at ", place)), named({}),
                  [&] { return named(Apart([&] { return MeasureServer(TheClient(), type); })); });
  return {kept.at("server_flops"), kept.at("link_bytes"), kept.at("call_seconds")};
}

double KeptFlopsOf(const OwnLibrary& library, ElementType type, int threads) {
  Dl_info file{};
  dladdr(library.gemm, &file);
  const std::string path =
      file.dli_fname != nullptr ? std::filesystem::weakly_canonical(file.dli_fname).string() : "";
  const auto measure = [&] { return Figures{{"own_flops", MeasureOwnLibrary(library, type)}}; };
  return KeptFigures(SubjectOf(type, Cat(path, " with ", threads, " threads")), {{"own_flops", 0}},
                     measure)
      .at("own_flops");
}

// What one process has found out.
struct Knowledge {
  std::mutex mutex;  // Guards all that follows.
  std::optional<ServerInfo> server;
  std::map<ElementType, ServerSpeeds> server_speeds;
  std::map<const void*, OwnLibrary> libraries;        // By the program's routines.
  std::map<std::pair<void*, int>, double> own_flops;  // By their gemm and their threads.
};

template <class Map, class Make>
const auto& Known(Map& map, const typename Map::key_type& key, Make make) {
  const auto found = map.find(key);
  return (found != map.end() ? found : map.emplace(key, make()).first)->second;
}

}  // namespace

bool IsWorthSending(const Call& call, const Alternative& alternative) {
  auto& known = ProcessWide<Knowledge>();
  const std::lock_guard lock(known.mutex);
  if (!known.server) known.server = Apart([] { return TheClient().Info(); });
  const ServerInfo& server = *known.server;
  const ElementType type = RealType(call.type);
  const ServerSpeeds& speeds =
      Known(known.server_speeds, type, [&] { return KeptSpeedsOf(server, type); });
  const double break_even = BreakEvenFlops(call, speeds, server.backend == "cuda");
  if (break_even > MostFlopsOfCores(type)) return true;

  const OwnLibrary& library =
      Known(known.libraries, alternative.routine, [&] { return alternative.inspect(alternative); });
  if (library.gemm == nullptr) return false;
  const int threads = library.threads != nullptr ? std::max(library.threads(), 1) : 0;
  const double own_flops = Known(known.own_flops, {library.gemm, threads},
                                 [&] { return KeptFlopsOf(library, type, threads); });
  return break_even > CallersWith(threads) * own_flops;
}

}  // namespace gemm::blas
