#include "tests/support/rig.h"

#include <algorithm>
#include <utility>

#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_device.h"
#include "tests/support/always_splitting.h"

namespace gemm::test {

std::vector<std::unique_ptr<Device>> OpenDevices(const RigOptions& options) {
  std::vector<std::unique_ptr<Device>> devices;
  for (int i = 0; i < options.devices; ++i) {
    auto inner = options.cuda ? OpenGpu(options.gpu.value_or(DescribeGpu(0)), options.lanes)
                              : OpenCpuDevice(options.lanes);
    DeviceTraits traits = options.copying && !options.cuda ? CopyingTraits() : inner->traits();
    if (options.splits) traits = AlwaysSplitting(traits);
    devices.push_back(std::make_unique<TestDevice>(
        std::move(inner), options.tiny_steps ? WithTinySteps(traits) : traits));
  }
  return devices;
}

StoreOptions BudgetsOf(const RigOptions& options) {
  StoreOptions budgets{.host_bytes = options.host_bytes,
                       .device_bytes = std::vector(options.devices, options.device_bytes),
                       .max_ids = options.max_ids,
                       .shared_bytes = options.shared_bytes,
                       .caller_bytes = options.caller_bytes,
                       .several_callers = options.several_callers,
                       .ring_size = options.ring_size,
                       .admins = {kAdmin}};
  if (options.tiny_steps && !options.direct) {
    budgets.most_pinned_bytes = kKiB;
    budgets.ring_size = options.ring_size.value_or(RingSize{8 * kKiB, kKiB, kKiB});
  }
  return budgets;
}

Rig::Rig(const RigOptions& options)
    : devices_(OpenDevices(options)),
      store_(devices_, BudgetsOf(options)),
      scheduler_(devices_, store_, clock_, options.max_jobs) {}

std::vector<BufferPtr> Rig::NewBuffers(const BufferSpec& spec, size_t count) {
  std::vector<BufferPtr> buffers = store_.Reserve({"one", ""}, std::vector(count, spec));
  for (const BufferPtr& buffer : buffers) buffer->Allocate();
  return buffers;
}

BufferPtr Rig::NewBuffer(const TestMatrix& matrix, bool reusable) {
  const std::span<const std::byte> bytes = matrix.view().bytes();
  BufferPtr buffer = NewBuffers({std::ssize(bytes), reusable})[0];
  std::ranges::copy(bytes, buffer->data());
  return buffer;
}

JobRequest Rig::Prepare(const TestProduct& product) {
  JobRequest request{.product = Canonicalize(product.Request()),
                     .outputs = {NewBuffer(product.out, product.stored[kA])}};
  for (const Input input : kInputs) {
    if (!request.product.inputs[input]) continue;
    request.inputs[input] = NewBuffer(*product.inputs()[input], product.stored[input]);
    request.inputs[input]->Settle();
  }
  return request;
}

std::future<JobOutcome> Rig::Submit(JobRequest request) {
  auto promise = std::make_shared<std::promise<JobOutcome>>();
  std::future<JobOutcome> future = promise->get_future();
  Budget::Share place = scheduler_.Admit(request.owner.caller);
  scheduler_.Submit(std::move(place), std::move(request),
                    [promise](JobOutcome outcome) { promise->set_value(std::move(outcome)); });
  return future;
}

std::vector<std::future<JobOutcome>> Rig::SubmitTogether(std::vector<JobRequest> requests) {
  const auto stopped = std::make_shared<std::promise<void>>();
  std::promise<void> go;
  scheduler_.BringToHost(requests.back().result(),
                         [stopped, went = go.get_future().share()](const auto&) {
                           stopped->set_value();
                           went.wait();
                         });
  stopped->get_future().wait();
  std::vector<std::future<JobOutcome>> outcomes;
  outcomes.reserve(requests.size());
  for (JobRequest& request : requests) outcomes.push_back(Submit(std::move(request)));
  go.set_value();
  return outcomes;
}

JobOutcome Rig::Run(JobRequest request, TestMatrix& out) {
  const BufferPtr output = request.result();
  JobOutcome outcome = Submit(std::move(request)).get();
  if (outcome.error) throw Error(*outcome.error);
  const auto copied = std::make_shared<std::promise<std::optional<Error>>>();
  scheduler_.BringToHost(output, [copied](const auto& error) { copied->set_value(error); });
  if (const std::optional<Error> error = copied->get_future().get()) throw Error(*error);
  CopyOut(*output, out);
  return outcome;
}

int64_t Rig::BytesInUse() {
  int64_t bytes = store_.host_info().used_bytes;
  for (size_t i = 0; i < devices_.size(); ++i) bytes += store_.device(i).info().used_bytes;
  return bytes;
}

DeviceMemory::Attempt GrowAndGrant(DeviceMemory& memory, int64_t scratch_bytes,
                                   std::span<const BufferPtr> buffers, bool urgent,
                                   std::span<const DeviceMemory::BufferForm> forms) {
  while (true) {
    DeviceMemory::Attempt attempt = memory.TryGrant(scratch_bytes, buffers, urgent, forms);
    if (!attempt.first.growth) return attempt;
    attempt.first.growth->Allocate();
    if (const std::optional<Error> error = attempt.first.growth->Conclude()) throw Error(*error);
  }
}

void CopyOut(const Buffer& buffer, TestMatrix& matrix) {
  std::copy_n(buffer.data(), buffer.size(), matrix.view().bytes().begin());
}

}  // namespace gemm::test
