#include "client/src/call/transfer.h"

namespace gemm {
namespace {

int64_t BytesIn(const std::vector<View>& views) {
  int64_t bytes = 0;
  for (const View& view : views) bytes += PackedBytes("the matrix", view.spec());
  return bytes;
}

}  // namespace

Upload::Upload(Fleet::SessionPtr session, std::vector<wire::NewMatrix> matrices,
               const std::vector<View>& sources, std::vector<std::string> used_with)
    : matrices_(std::move(matrices)),
      sources_(sources.begin(), sources.end()),
      used_with_(std::move(used_with)),
      tally_(session->settings().meter, BytesIn(sources), 0),
      ids_(std::move(session)) {}

void Upload::Send(Link& link, const Retry& retry) {
  if (ids_.get().empty() || made_in_ != link.session_id()) {
    ids_.Reset();
    filled_ = false;
    tally_.Restart();
    made_in_ = link.session_id();
    ids_.Reset(link.Create(matrices_, used_with_, retry.deadline()));
  }
  const auto lending = std::make_shared<Lending>(sources_, Lending::Sinks(), tally_);
  if (!filled_ && lending->bytes() > 0) {
    link.Fill(std::span(ids_.get()).first(sources_.size()), lending, retry.deadline());
  }
  filled_ = true;
}

Error Upload::Explain(const Error& error, Retry& retry) {
  retry.Reached(tally_.done());
  const ErrorCode code = error.code();
  if (code == ErrorCode::kOverloaded) overload_ = error;
  const bool lost = code == ErrorCode::kNotFound || code == ErrorCode::kOutputUsedUp;
  if (!lost || ids_.get().empty()) return error;
  ids_.Reset();
  // Its job was accepted, and then ran out of memory.
  if (code == ErrorCode::kOutputUsedUp && overload_) return *overload_;
  return {ErrorCode::kUnavailable, Cat("gemmd gave up on the upload: ", error.what())};
}

void Download::Continue(Link& link, Retry& retry) {
  const auto lending = std::make_shared<Lending>(Lending::Sources(), Lending::Sinks{out_}, tally_);
  try {
    link.Read(id_, view_, fetched_, lending);
  } catch (const Error&) {
    fetched_ = lending->WrittenUpTo(fetched_);
    retry.Reached(fetched_, Retry::kDownload);
    throw;
  }
  if (const int64_t missing = out_.size() - lending->WrittenUpTo(fetched_); missing != 0) {
    Fail(ErrorCode::kInternal, "gemmd sent ", missing, " bytes too few");
  }
}

Matrix Fetch(const Fleet::SessionPtr& session, const std::string& id, const ViewSpec& view) {
  Matrix result(view);
  Download download(*session, id, view, Unpacker(result.view()));
  Retry retry(session);
  return retry.Run([&](const auto& link) {
    download.Continue(*link, retry);
    return std::move(result);
  });
}

void Unpack(const std::string& data, const Unpacker& to) {
  if (std::ssize(data) != to.size()) {
    Fail(ErrorCode::kInternal, "gemmd sent ", data.size(), " bytes, not ", to.size());
  }
  const std::span<const std::byte> bytes = wire::AsBytes(data);
  to.Write(ByteRuns::Of({0, to.size()}), {&bytes, 1});
}

}  // namespace gemm
