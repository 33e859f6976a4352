#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "client/cli/advice.h"
#include "client/cli/grammar.h"
#include "client/cli/records.h"
#include "client/cli/terminal.h"
#include "common/base/text.h"
#include "common/os/process_limits.h"

int main(int argc, char** argv) {
  gemm::Arguments arguments;
  for (char* const* entry = environ; *entry != nullptr; ++entry)
    arguments.environment.emplace_back(*entry);
  setenv("GRPC_VERBOSITY", "NONE", 0);  // Our messages say what gRPC would, in plainer words.
  std::signal(SIGXFSZ, SIG_IGN);        // The write then fails, and says why.
  gemm::EconomizeAddressSpace();
  try {
    const gemm::Command command = gemm::ParseArguments({argv + 1, argv + argc}, arguments);
    return command == nullptr ? gemm::kSuccess : command(arguments);
  } catch (const std::exception&) {
    const gemm::Error error = gemm::WithAdvice(gemm::CurrentError());
    gemm::Say(error.what());
    if (arguments.json) std::puts(gemm::ToJson(error).c_str());
    return gemm::ExitStatusOf(error);
  }
}
