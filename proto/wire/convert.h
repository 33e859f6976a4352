// Between Protobuf messages and the project's own types. FromProto throws kInvalidArgument for a
// required field that is missing and for an enum value that it does not know.
#pragma once

#include <string_view>

#include "gemm/server_info.h"
#include "gemm/timings.h"
#include "gemm/v1/gemm.pb.h"
#include "proto/wire/messages.h"

namespace gemm::wire {

/// Refuses fields of a later protocol, anywhere in `message`: ignoring one could change an answer.
void RefuseUnknownFields(const google::protobuf::Message& message);

v1::View ToProto(const ViewSpec& view);
ViewSpec FromProto(const v1::View& view, std::string_view name);

v1::RegionRange ToProto(const RegionRange& range);
RegionRange FromProto(const v1::RegionRange& range);

v1::Piece ToProto(const Piece& piece);
Piece FromProto(const v1::Piece& message);
v1::MultiplyStreamRequest DoneWith(const Piece& piece, bool dropped);

v1::Product ToProto(const JobMessage& product);
v1::ComputeRequest RoutineToProto(const JobMessage& job);
v1::NearestRequest SearchToProto(const JobMessage& job);
v1::CopyRowsRequest RowCopyToProto(const JobMessage& job);
/// These borrow the inline data.
JobMessage FromProto(const v1::Product& product);
JobMessage FromProto(const v1::ComputeRequest& request);
JobMessage FromProto(const v1::NearestRequest& request);
JobMessage FromProto(const v1::CopyRowsRequest& request);

v1::Timings ToProto(const Timings& timings);
Timings FromProto(const v1::Timings& timings);

v1::CreateMatrixRequest::Matrix ToProto(const NewMatrix& matrix);
NewMatrix FromProto(const v1::CreateMatrixRequest::Matrix& matrix, std::string_view name);

v1::Job ToProto(const JobStatus& job);
JobStatus FromProto(const v1::Job& job);

v1::MatrixInfo ToProto(const MatrixInfo& matrix);
MatrixInfo FromProto(const v1::MatrixInfo& matrix);

v1::CallerUsage ToProto(const CallerUsage& usage);
CallerUsage FromProto(const v1::CallerUsage& usage);

v1::GetMatrixResponse ToProto(const FoundMatrix& found);
FoundMatrix FromProto(const v1::GetMatrixResponse& found);

/// These two are defined beside the statuses.
v1::Failure ToProto(const Error& error);
Error FromProto(const v1::Failure& failure);

/// Refuses one that is negative.
std::chrono::nanoseconds DurationFromProto(int64_t nanoseconds, std::string_view field);

v1::GetServerInfoResponse ToProto(const ServerInfo& info);
ServerInfo FromProto(const v1::GetServerInfoResponse& info);

}  // namespace gemm::wire
