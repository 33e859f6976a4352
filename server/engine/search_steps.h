#pragma once

#include <vector>

#include "server/engine/search_tiling.h"
#include "server/engine/step.h"

namespace gemm {

struct SearchAddresses {
  std::vector<Place> places{};  ///< By SearchMatrix.
  FormPlace measures{};         ///< These two are of the corpus, if the tiling has them.
  FormPlace repacked{};
  std::byte* scratch = nullptr;
};

/// The steps of a tiling in their envelope, made as they are asked for.
Steps SearchSteps(const SearchTiling& tiling, const SearchAddresses& addresses,
                  const DeviceTraits& traits, Envelope envelope);

}  // namespace gemm
