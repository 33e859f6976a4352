#include "common/os/process_limits.h"
#include "server/daemon.h"

namespace {

// It must run before the libraries are initialised, since OpenBLAS starts its threads then.
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto kBeforeLibraries =
    &gemm::EconomizeAddressSpace;

}  // namespace

int main(int argc, char** argv) { return gemm::RunDaemon(argc, argv, gemm::OpenBackend); }
