// Applies one layer of a neural network, whose weights are sent once, to two inputs.
// It uses the daemon that GEMM_SERVER names, or else the one at the default socket.
#include <gemm/client.h>

#include <iostream>
#include <vector>

int main() {
  try {
    const gemm::Client client;

    // Three inputs and two outputs, stored column by column.
    const std::vector<float> weights = {1, 2, 3, -1, -2, -3};
    const std::vector<float> bias = {0.5, 10};
    const gemm::StoredMatrix w = client.Put(gemm::ColMajor(weights, 3, 2));

    for (const std::vector<float>& x : {std::vector<float>{1, 0, 1}, {2, 2, 2}}) {
      const gemm::Matrix y = client.Multiply(
          gemm::RowMajor(x, 1, 3), w,
          {.bias = gemm::RowMajor(bias, 1, 2), .activation = gemm::Activation::kRelu});
      std::cout << y.at<float>(0, 0) << " " << y.at<float>(0, 1) << "\n";
    }
    return 0;
  } catch (const gemm::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
