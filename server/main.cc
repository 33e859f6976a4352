#include "common/text.h"
#include "server/daemon.h"
#include "server/options.h"

int main(int argc, char** argv) {
  try {
    if (const auto options = gemm::ParseDaemonOptions(argc, argv)) gemm::RunDaemon(*options);
    return 0;
  } catch (const std::exception&) {
    return gemm::ReportFailure("gemmd");
  }
}
