// What several commands share.
#pragma once

#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/records.h"
#include "client/formats/file.h"
#include "common/text.h"

namespace gemm {

/// For commands whose output is not a record: prints one only if --json asks for it.
template <class Record>
void PrintIfJson(const Arguments& arguments, const Record& record) {
  if (arguments.json) StandardOutput().Write(ToJson(record) + "\n");
}

template <class Record>
void Print(const Arguments& arguments, const Record& record) {
  StandardOutput().Write(arguments.json ? ToJson(record) + "\n" : Describe(record));
}

inline void CheckJsonHasStandardOutput(const Arguments& arguments) {
  if (arguments.json && arguments.output.is_standard_output()) {
    Refuse("--json needs -o, since the result is not JSON");
  }
}

template <class Item>
std::vector<Item> AllPages(const Client& client,
                           Page<Item> (Client::*list)(const PageRequest&) const) {
  std::vector<Item> items;
  PageRequest request;
  do {
    const Page<Item> page = (client.*list)(request);
    items.insert(items.end(), page.items.begin(), page.items.end());
    request.token = page.next_token;
  } while (!request.token.empty());
  return items;
}

}  // namespace gemm
