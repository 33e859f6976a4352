// The whole of a listing.
#pragma once

#include <vector>

#include "gemm/listing.h"

namespace gemm {

template <class Source, class Item>
std::vector<Item> AllPages(const Source& source, PageRequest request,
                           Page<Item> (Source::*list)(const PageRequest&) const) {
  std::vector<Item> items;
  do {
    const Page<Item> page = (source.*list)(request);
    items.insert(items.end(), page.items.begin(), page.items.end());
    request.token = page.next_token;
  } while (!request.token.empty());
  return items;
}

}  // namespace gemm
