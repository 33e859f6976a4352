#pragma once

#include <string>

#include "client/formats/text/text_writer.h"

namespace gemm::test {

struct StringSink final : Sink {
  void Write(std::string_view bytes) override { text += bytes; }
  std::string text;
};

inline std::string AsCsv(const View& view) {
  StringSink sink;
  WriteTable(view, Separator::kComma, Digits::kOwnType, sink);
  return sink.text;
}

}  // namespace gemm::test
