#include "client/src/region_link.h"

#include "common/base/arithmetic.h"
#include "gemm/v1/gemm.pb.h"

namespace gemm {

struct RegionLink::Answer {
  v1::LocalResponse response;
  Descriptor file;
};

std::unique_ptr<RegionLink> RegionLink::Open(const Address& address, const std::string& session,
                                             const std::string& token) {
  std::unique_ptr<LocalConnection> connection = LocalConnection::Open(address, session, token);
  if (!connection) return nullptr;
  return std::make_unique<RegionLink>(std::move(connection));
}

std::optional<RegionLink::Created> RegionLink::Create(int64_t bytes) {
  v1::LocalRequest request;
  request.set_create(bytes);
  std::optional<Answer> answer = Ask(request, bytes);
  if (!answer) return std::nullopt;
  return Created{answer->response.region_id(), std::move(answer->file)};
}

bool RegionLink::Pin(const std::string& id, int64_t bytes) {
  v1::LocalRequest request;
  request.set_pin(id);
  return Ask(request, bytes).has_value();
}

void RegionLink::Release(const std::string& id) {
  v1::LocalRequest request;
  request.set_release(id);
  Ask(request);
}

int64_t RegionLink::GiveWay(const std::string& id) {
  v1::LocalRequest request;
  request.set_give_way(id);
  const std::optional<Answer> answer = Ask(request);
  return answer ? answer->response.wanted_bytes() : 0;
}

bool RegionLink::IsUnused(const std::string& id) {
  v1::LocalRequest request;
  request.set_check(id);
  const std::optional<Answer> answer = Ask(request);
  return answer && !answer->response.in_use();
}

RegionLink::Shortages RegionLink::Poll() {
  v1::LocalRequest request;
  request.set_poll(true);
  const std::optional<Answer> answer = Ask(request);
  if (!answer) return {};
  return {answer->response.shortages(), answer->response.wanted_bytes()};
}

void RegionLink::NoteStreamed() {
  v1::LocalRequest request;
  request.set_streamed(true);
  Ask(request);
}

std::optional<RegionLink::Answer> RegionLink::Ask(const v1::LocalRequest& request, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  Answer answer;
  std::optional<Descriptor> file = connection_->Ask(
      request, answer.response, DeadlineAfter(std::chrono::seconds(10 + (bytes / kGiB))));
  if (!file || answer.response.has_failure()) return std::nullopt;
  answer.file = std::move(*file);
  return answer;
}

}  // namespace gemm
