// Multiplies two small matrices with nothing but the stubs generated from gemm.proto.
#include <grpcpp/create_channel.h>

#include <cstring>
#include <iostream>
#include <vector>

#include "gemm/v1/gemm.grpc.pb.h"

namespace {

void SetOperand(gemm::v1::Operand& operand, int rows, int columns,
                const std::vector<double>& values) {
  gemm::v1::View& view = *operand.mutable_view();
  view.set_type(gemm::v1::ELEMENT_TYPE_F64);
  view.set_layout(gemm::v1::LAYOUT_ROW_MAJOR);
  view.set_rows(rows);
  view.set_columns(columns);
  operand.set_data(values.data(), values.size() * sizeof(double));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: multiply unix:PATH|HOST:PORT\n";
    return 2;
  }
  gemm::v1::MultiplyRequest request;
  SetOperand(*request.mutable_product()->mutable_a(), 2, 2, {1, 2, 3, 4});
  SetOperand(*request.mutable_product()->mutable_b(), 2, 1, {5, 6});

  gemm::v1::Gemm::Stub stub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  gemm::v1::MultiplyResponse response;
  if (const grpc::Status status = stub.Multiply(&context, request, &response); !status.ok()) {
    std::cerr << status.error_message() << "\n";
    return 1;
  }

  std::vector<double> result(response.data().size() / sizeof(double));
  std::memcpy(result.data(), response.data().data(), result.size() * sizeof(double));
  for (const double value : result) std::cout << value << "\n";
  return 0;
}
