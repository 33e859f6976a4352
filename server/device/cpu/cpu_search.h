#pragma once

#include "server/device/operation.h"

namespace gemm {

void SearchOnCpu(const MeasureRows& op);
void SearchOnCpu(const SelectRows& op);
void SearchOnCpu(const RankRows& op);

}  // namespace gemm
