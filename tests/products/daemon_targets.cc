#include "tests/products/product_test.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

// A stored input goes to the daemon with its padding, so that the daemon sees its strides.
Operand OperandFor(const Client& client, const TestMatrix& matrix, bool stored) {
  if (!stored) return matrix.view();
  if (!matrix.parent()) return client.Put(matrix.view());
  return client.Put(View(matrix.view().bytes(), *matrix.parent()))
      .Block(matrix.origin().rows, matrix.origin().cols, matrix.shape().rows, matrix.shape().cols);
}

void MultiplyThrough(const Client& client, TestProduct& product, const std::string& backend,
                     Priority priority) {
  PerInput<std::optional<Operand>> operands;
  for (const Input input : kInputs) {
    const TestMatrix* matrix = product.inputs()[input];
    if (matrix != nullptr) operands[input] = OperandFor(client, *matrix, product.stored[input]);
  }
  const ProductSettings& settings = product.settings;
  Report report;
  client.MultiplyInto(product.out.view(), *operands[kA], *operands[kB],
                      {.alpha = settings.alpha,
                       .beta = settings.beta,
                       .c = operands[kC],
                       .transpose_a = settings.transpose_a,
                       .transpose_b = settings.transpose_b,
                       .conjugate_a = settings.conjugate_a,
                       .conjugate_b = settings.conjugate_b,
                       .bias = operands[kBias],
                       .activation = settings.activation,
                       .compute_type = settings.compute_type,
                       .result_type = settings.result_type,
                       .tf32 = settings.tf32,
                       .report = &report,
                       .priority = priority});
  EXPECT_EQ(report.backend, backend);
}

}  // namespace

std::vector<Target> Targets() {
  const auto target = [](const char* name, const std::string& backend, bool roomy) {
    std::vector<std::string> arguments = {"--backend", backend};
    if (!roomy) arguments.insert(arguments.end(), {"--device-memory", "64KiB"});
    // On a GPU, the urgent lane has a way of its own to make small copies.
    const Priority priority = roomy ? Priority::kNormal : Priority::kHigh;
    return Target{name, backend == "cuda", roomy, [=] {
                    return [=, daemon = std::make_shared<TestDaemon>(arguments)](TestProduct& one) {
                      MultiplyThrough(daemon->client(), one, backend, priority);
                    };
                  }};
  };
  return {target("DaemonCpu", "cpu", true), target("DaemonCpuCramped", "cpu", false),
          target("DaemonGpu", "cuda", true), target("DaemonGpuCramped", "cuda", false)};
}

}  // namespace gemm::test
