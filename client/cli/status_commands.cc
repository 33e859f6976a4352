#include "client/cli/advice.h"
#include "client/cli/command_support.h"
#include "client/cli/terminal.h"

namespace gemm {

ExitStatus RunCallers(const Arguments& arguments) {
  Print(arguments, Client(arguments.client).ListCallers());
  return kSuccess;
}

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
    Say(WithAdvice(error).what());
  }
  Print(arguments, health);
  return health.serving ? kSuccess : kFailure;
}

}  // namespace gemm
