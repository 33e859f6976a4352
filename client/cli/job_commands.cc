#include "client/cli/advice.h"
#include "client/cli/command_support.h"
#include "client/cli/terminal.h"
#include "common/base/all_pages.h"
#include "common/matrix/labels.h"

namespace gemm {

JobStatus Await(const Client& client, const Job& job,
                const std::optional<std::chrono::nanoseconds>& limit) {
  const ProgressBar bar("waiting", &client);
  for (;;) {
    JobStatus status = job.WaitFor(limit.value_or(std::chrono::hours(1)));
    if (limit || status.ended()) return status;
  }
}

ExitStatus RunWait(const Arguments& arguments) {
  const Client client(arguments.client);
  const Job job = client.FindJob(arguments.job);
  const JobStatus first = job.Status();
  ResultWriter writer(client, arguments.output, first.result,
                      ExtentsOf(first.result, first.array_shape));
  const JobStatus status = Await(client, job, arguments.wait_for);
  const bool wants_result = !arguments.json || !arguments.output.is_standard_output();
  if (status.state == JobState::kSucceeded && wants_result) {
    const ServerInfo server = job.Server();
    std::chrono::nanoseconds time{};
    const Matrix result = Timed("fetching", client, time, [&] { return job.Wait(); });
    writer.Write(result);
    PrintSummary(Summary(status, server, "fetched " + TransferText(status.result, time)));
  }
  PrintIfJson(arguments, status);
  if (status.error) {
    Say(WithAdvice(*status.error).what());
    return kFailure;
  }
  if (status.ended()) return kSuccess;
  Say(Cat("the job is still ", Name(status.state), " after ", FormatDuration(*arguments.wait_for)));
  return kStillRunning;
}

ExitStatus RunStatus(const Arguments& arguments) {
  Print(arguments, Client(arguments.client).StatusOfJob(arguments.job));
  return kSuccess;
}

ExitStatus RunCancel(const Arguments& arguments) {
  const JobStatus status = Client(arguments.client).FindJob(arguments.job).Cancel();
  PrintIfJson(arguments, status);
  if (!arguments.json) StandardOutput().Write(Cat(Name(status.state), "\n"));
  return kSuccess;
}

ExitStatus RunJobs(const Arguments& arguments) {
  Print(arguments, AllPages(Client(arguments.client), arguments.listing, &Client::ListJobs));
  return kSuccess;
}

}  // namespace gemm
