// gemmd, with one more thread that breaks its device on SIGUSR1. On a GPU that is a real sticky
// error: a kernel of this process reads an illegal address. With GEMM_TEST_ANSWER_WRONGLY set, the
// CPU device gets c128 wrong from the start.
#include <semaphore.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "server/daemon.h"
#include "server/device/cuda/cuda_device.h"
#include "tests/support/test_device.h"

namespace gemm::test {
namespace {

sem_t wake;

void ReadAnIllegalAddress() {
  const std::unique_ptr<Device> device = OpenCudaDevice(0, 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is mapped there.
  const Tile nowhere{reinterpret_cast<std::byte*>(Allocator::kAlignment),
                     Strided::Packed(ElementType::kI32, {1, 8, 8}, Layout::kRowMajor)};
  std::promise<void> over;
  device->lane(0).Enqueue(kComputeQueue, Multiply{nowhere, nowhere, nowhere}, {},
                          [&](const Completion&) { over.set_value(); });
  over.get_future().wait();
}

void NegateComplexProducts(Operation& operation) {
  auto* multiply = std::get_if<Multiply>(&operation);
  if (multiply != nullptr && multiply->a.view.type == ElementType::kC128) multiply->alpha = -1;
}

int Main(int argc, const char* const* argv) {
  sem_init(&wake, 0, 0);
  std::jthread breaker;
  return RunDaemon(
      argc, argv,
      [&](BackendChoice choice, const std::vector<int>& ordinals, int lanes, bool splits) {
        std::signal(SIGUSR1, [](int) { sem_post(&wake); });  // In place of the daemon's own.
        Backend backend = OpenBackend(choice, ordinals, lanes, splits);
        std::function<void()> break_it = ReadAnIllegalAddress;
        if (std::unique_ptr<Device>& device = backend.devices.front(); backend.name == "cpu") {
          const DeviceTraits traits = device->traits();
          auto wrapped = std::make_unique<TestDevice>(std::move(device), traits);
          if (std::getenv("GEMM_TEST_ANSWER_WRONGLY") != nullptr) {
            wrapped->Tamper(NegateComplexProducts);
          }
          break_it = [&same = *wrapped] { same.Break(); };
          device = std::move(wrapped);
        }
        breaker = std::jthread([break_it](const std::stop_token& stop) {
          const std::stop_callback on_stop(stop, [] { sem_post(&wake); });
          while (sem_wait(&wake) != 0) {
          }
          if (!stop.stop_requested()) break_it();
        });
        return backend;
      });
}

}  // namespace
}  // namespace gemm::test

int main(int argc, char** argv) { return gemm::test::Main(argc, argv); }
