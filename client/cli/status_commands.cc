#include "client/cli/advice.h"
#include "client/cli/command_support.h"

namespace gemm {

ExitStatus RunInfo(const Arguments& arguments) {
  Print(arguments, Client(arguments.client).Info());
  return kSuccess;
}

ExitStatus RunHealth(const Arguments& arguments) {
  const Client client(arguments.client);
  HealthRecord health;
  try {
    health.serving = client.IsServing();
  } catch (const Error& error) {
    std::fprintf(stderr, "gemm-client: %s\n", WithAdvice(error).what());
  }
  Print(arguments, health);
  return health.serving ? kSuccess : kFailure;
}

}  // namespace gemm
