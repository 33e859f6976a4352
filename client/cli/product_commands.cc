#include <algorithm>
#include <chrono>
#include <random>

#include "client/cli/command_support.h"
#include "client/cli/matmul_rules.h"
#include "client/cli/product_operands.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// A product that has been read and checked.
struct Request {
  Request(const Client& client, const Arguments& arguments)
      : arrays(OpenArrays(client, arguments)),
        options(arguments.options),
        extents(ArrangeAsMatmul(client, arrays, options)) {
    if (arrays[kC]) options.c = arrays[kC]->operand();
    if (arrays[kBias]) options.bias = arrays[kBias]->operand();
    if (arrays[kScaleA]) options.scale_a = arrays[kScaleA]->operand();
    if (arrays[kScaleB]) options.scale_b = arrays[kScaleB]->operand();
    ProductRequest request{.settings = SettingsOf(options)};
    for (const Input input : kInputs) {
      if (arrays[input]) request.inputs[input] = arrays[input]->sized;
    }
    result = PackedSpec(Canonicalize(request).result);
    settings = request.settings;
    settings.result_type = result.type;
    settings.result_layout = result.layout;
  }

  Operand a() const { return arrays[kA]->operand(); }
  Operand b() const { return arrays[kB]->operand(); }

  double Operations() const {
    const ViewSpec& left = arrays[kA]->sized.view;
    return (IsComplex(result.type) ? 8.0 : 2.0) *
           static_cast<double>(options.transpose_a ? left.rows : left.cols) *
           static_cast<double>(Shape{result.batch, result.rows, result.cols}.elements());
  }

  // Stored operands are fetched for it.
  Verification Check(const Client& client, const Matrix& product, std::string_view backend) const {
    const ProgressBar bar("verifying", &client);
    PerInput<std::optional<Loaded>> loaded;
    PerInput<std::optional<View>> views;
    for (const Input input : kInputs) {
      if (arrays[input]) views[input] = loaded[input].emplace(arrays[input]->Load(client)).view;
    }
    return Verify(views, settings, product.view(),
                  {.on_gpu = backend != "cpu", .seed = std::random_device()()});
  }

  Arrays arrays;
  MultiplyOptions options;
  Extents extents;
  ViewSpec result;
  ProductSettings settings;
};

Matrix FetchToVerify(const Client& client, const StoredMatrix& result) {
  const ProgressBar bar("fetching", &client);
  return client.Get(result);
}

Client WithPrivateDaemon(ClientOptions options) {
  options.private_daemon = DaemonProgram();
  return Client(options);
}

}  // namespace

Client ClientFor(const Arguments& arguments) {
  const auto is_stored = [](const auto& text) { return text && IsStored(*text); };
  const bool stores = !arguments.output.name.empty() ||
                      std::ranges::any_of(arguments.operands, is_stored) ||
                      (arguments.scores && !arguments.scores->name.empty());
  return stores ? ClientForStored(arguments) : WithPrivateDaemon(arguments.client);
}

Client ClientForStored(const Arguments& arguments) {
  const Client client = WithPrivateDaemon(arguments.client);
  // One without a data folder has no stored operand, and would take a stored result with it.
  const bool forgets = client.PrivateAddress() && !client.Info().disk.enabled;
  return forgets ? Client(arguments.client) : client;
}

ExitStatus RunMultiply(const Arguments& arguments) {
  const Client client = ClientFor(arguments);
  Request request(client, arguments);
  ResultWriter writer(client, arguments.output, request.result, request.extents);

  const ServerInfo server = client.Info();  // Connects, so that the time below is the product's.
  ProductRecord record{};
  record.result = {request.extents, request.result.type};
  record.operations = request.Operations();
  MultiplyOptions& options = request.options;
  options.report = &record.report;
  const bool keeps = !arguments.output.name.empty();
  Matrix result;
  if (keeps) {
    options.name = arguments.output.name;
    options.array_shape = request.extents;
    const StoredMatrix kept = Timed("computing", client, record.total, [&] {
      return client.MultiplyAndKeep(request.a(), request.b(), options);
    });
    if (arguments.verify) result = FetchToVerify(client, kept);
  } else {
    result = Timed("computing", client, record.total,
                   [&] { return client.Multiply(request.a(), request.b(), options); });
  }
  if (arguments.verify) record.verification = request.Check(client, result, record.report.backend);
  if (keeps) {
    PrintIfJson(arguments, record);
  } else {
    Deliver(arguments, writer, result, record);
  }

  PrintSummary(Summary(record, server));
  return kSuccess;
}

ExitStatus RunSubmit(const Arguments& arguments) {
  const Client client(arguments.client);
  Request request(client, arguments);
  request.options.array_shape = request.extents;
  request.options.durable = true;
  const Job job = WithProgress(
      "sending", [&] { return client.Submit(request.a(), request.b(), request.options); }, &client);
  const std::string& id = job.id();
  if (!arguments.json) StandardOutput().Write(EscapeWhole(id) + "\n");
  std::optional<Verification> verification;
  if (arguments.verify) {
    About(Cat("job ", Quote(id)), [&] {
      const JobStatus status = Await(client, job, std::nullopt);
      if (status.error) throw Error(*status.error);
      const ServerInfo server = job.Server();
      verification = request.Check(client, FetchToVerify(client, job.result()), server.backend);
      PrintSummary(Summary(status, server, VerdictText(*verification)));
    });
  }
  if (arguments.json) StandardOutput().Write(ToJson(job.Status(), verification) + "\n");
  return kSuccess;
}

}  // namespace gemm
