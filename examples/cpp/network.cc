// Runs a three-layer network whose weights are sent once. The layers are submitted in one go, each
// on the unfinished result of the one before, so that only the input and the last output move.
// It uses the daemon that GEMM_SERVER names, or else the one at the default socket.
#include <gemm/client.h>

#include <iostream>
#include <vector>

int main() {
  try {
    const gemm::Client client;
    const auto put = [&](const std::vector<float>& weights, int inputs, int outputs) {
      return client.Put(gemm::RowMajor(weights, inputs, outputs));
    };
    const gemm::StoredMatrix w1 = put({1, -1, 2, 0, 1, -3}, 2, 3);
    const gemm::StoredMatrix w2 = put({1, 2, 3, -1, -2, 1}, 3, 2);
    const gemm::StoredMatrix w3 = put({1, -1, 2, 0.5}, 2, 2);
    const gemm::MultiplyOptions relu = {.activation = gemm::Activation::kRelu};

    for (const std::vector<float>& x : {std::vector<float>{1, 2}, {3, 1}}) {
      const gemm::Job first = client.Submit(gemm::RowMajor(x, 1, 2), w1, relu);
      const gemm::Job second = client.Submit(first, w2, relu);
      const gemm::Matrix y = client.Submit(second, w3).Wait();
      std::cout << y.at<float>(0, 0) << " " << y.at<float>(0, 1) << "\n";
    }
    return 0;
  } catch (const gemm::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
