#include "client/formats/matlab/matio_support.h"

#include <array>

#include "common/base/text.h"

namespace gemm {
namespace {

constexpr auto kMatClasses = std::to_array<MatClass>({
    {MAT_C_DOUBLE, MAT_T_DOUBLE, "double", "f8"},
    {MAT_C_SINGLE, MAT_T_SINGLE, "single", "f4"},
    {MAT_C_INT8, MAT_T_INT8, "int8", "i1"},
    {MAT_C_UINT8, MAT_T_UINT8, "uint8", "u1"},
    {MAT_C_INT16, MAT_T_INT16, "int16", "i2"},
    {MAT_C_UINT16, MAT_T_UINT16, "uint16", "u2"},
    {MAT_C_INT32, MAT_T_INT32, "int32", "i4"},
    {MAT_C_UINT32, MAT_T_UINT32, "uint32", "u4"},
    {MAT_C_INT64, MAT_T_INT64, "int64", "i8"},
    {MAT_C_UINT64, MAT_T_UINT64, "uint64", "u8"},
});

}  // namespace

std::span<const MatClass> MatClasses() { return kMatClasses; }

std::optional<std::string> MatioFailure(const std::function<bool()>& calls) {
  static std::optional<std::string> logged;
  logged.reset();
  // The message is const only in later versions of matio.
  Mat_LogInitFunc("gemm-client", [](int level, auto* message) {
    if (level <= (MATIO_LOG_LEVEL_CRITICAL) && !logged) logged = Escape(Trim(message));
  });
  return calls() || logged ? logged : "matio gives no cause";
}

}  // namespace gemm
