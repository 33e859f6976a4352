#include "server/frontend/frontend.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"
#include "server/frontend/rehearsal.h"
#include "server/frontend/saving.h"

namespace gemm {
namespace {

template <class T, class Produce>
void AnswerWith(const Reply<T>& reply, Produce produce) {
  std::optional<T> value;
  try {
    value = produce();
  } catch (const std::exception&) {
    reply.fail(CurrentError());
    return;
  }
  reply.succeed(std::move(*value));
}

// Queued jobs have their own limit, and must not be refused for the number of their buffers.
StoreOptions WithRoomForJobs(const FrontendOptions& options) {
  StoreOptions budgets = options.budgets;
  budgets.max_buffers += options.max_jobs * (std::ssize(kInputs) + 1);
  return budgets;
}

// `list` gives the first so many items after the token, and `key` is the token that an item makes.
template <class Item, class List>
Page<Item> MakePage(const PageRequest& request, std::string Item::* key, List list) {
  if (request.size < 0) Refuse("the page size is ", request.size, ", but must not be negative");
  const auto size = static_cast<size_t>(
      request.size == 0 ? wire::kMaxPageSize : std::min(request.size, wire::kMaxPageSize));
  Page<Item> page{list(size + 1)};
  if (page.items.size() > size) {
    page.items.pop_back();
    page.next_token = page.items.back().*key;
  }
  return page;
}

BufferSpec CheckNewMatrix(const std::string& name, const wire::NewMatrix& matrix, bool has_disk) {
  CheckView(name, matrix.view);
  if (matrix.view != PackedSpec(matrix.view)) {
    Refuse(name,
           ": a stored matrix is packed, so its leading dimension, batch stride and offset "
           "must be 0; an operand's view can pick a part of it");
  }
  About(name, [&] {
    if (!matrix.name.empty()) CheckName(matrix.name);
    if (matrix.shared && matrix.name.empty()) Refuse("it is shared, so it needs a name");
    CheckArrayShape(matrix.array_shape, matrix.view);
  });
  return {PackedBytes(name, matrix.view), !matrix.single_use,
          has_disk && (matrix.durable || !matrix.name.empty())};
}

MatrixPtr NewEntry(const std::string& caller, const wire::NewMatrix& wanted,
                   const BufferPtr& buffer, Holdings& holdings) {
  if (buffer->size() > 0) {
    buffer->delivery().Expect(holdings.lifecycle.NewErrand(), buffer->size());
  } else if (wanted.shared) {
    buffer->Settle();  // Or another caller could make it a product's output, and have that fail.
  }
  auto matrix = std::make_shared<MatrixEntry>(wanted.view, wanted.array_shape, buffer,
                                              wanted.shared ? caller : "");
  if (wanted.name.empty()) return matrix;
  matrix->SetName(wanted.name,
                  [&holdings, caller, weak = std::weak_ptr(matrix), own = std::weak_ptr(buffer)] {
                    WhenAllSettled({Save(holdings, {{weak}, caller})},
                                   [same = own.lock()](const std::optional<Error>& failure) {
                                     same->Settle(failure);
                                     same->delivery().Finish();
                                   });
                  });
  return matrix;
}

}  // namespace

Frontend::Frontend(const Backend& backend, Clock& clock, const FrontendOptions& options)
    : backend_(backend),
      clock_(clock),
      result_ttl_(options.result_ttl),
      upload_timeout_(options.upload_timeout),
      holdings_(backend.devices, WithRoomForJobs(options), options.disk, clock, options.wall_clock,
                options.result_ttl, options.max_jobs),
      scheduler_(backend.devices, holdings_.store, clock, options.max_jobs),
      intake_(backend.devices, holdings_, scheduler_, metrics_, workers_, options.most_arriving) {}

void Frontend::Run(IncomingJob call, std::stop_token cancel, Reply<JobResult> reply) {
  auto done = [this, owner = call.owner, reply = std::move(reply)](
                  JobOutcome outcome, std::vector<Resolution::Result> results) {
    AnswerWith(reply, [&] {
      auto taken = std::move(results);  // Their memory is back before the client hears.
      if (outcome.error) throw Error(*outcome.error);
      JobResult collected{{}, outcome.timings, outcome.info};
      int64_t inline_room = wire::kMaxInlineBytes;
      try {
        for (Resolution::Result& result : taken) {
          collected.outputs.push_back(
              Collect(owner, result.output, std::move(result.matrix), inline_room));
        }
      } catch (const Error&) {
        for (const JobResult::Output& made : collected.outputs) {
          if (made.id_is_new) holdings_.catalog.Delete(owner.caller, made.matrix_id);
        }
        throw;
      }
      return collected;
    });
  };
  intake_.Accept(std::move(call), Intake::Blocking{std::move(cancel), std::move(done)});
}

JobResult::Output Frontend::Collect(const Owner& owner, const wire::OutputMessage& output,
                                    MatrixPtr result, int64_t& inline_room) {
  JobResult::Output collected{result->view()};
  if (output.lent) return collected;
  if (output.region) {
    metrics_.CountBytes(Metrics::kSharedMemory, Metrics::kOut,
                        PackedBytes("the result", collected.view));
    return collected;
  }
  Delivery& delivery = result->buffer().delivery();
  if (output.keep || output.name) delivery.Finish();
  if (!output.keep && (output.matrix_id || output.name)) {
    collected.matrix_id = output.matrix_id.value_or("@" + output.name.value_or(""));
  } else if (!output.keep && result->size() <= inline_room) {
    inline_room -= result->size();
    collected.data = result->AsInput();
    metrics_.CountBytes(Metrics::kInline, Metrics::kOut, result->size());
  } else {
    if (!output.keep) delivery.Expect(lifecycle().NewErrand(), result->size());
    using enum Catalog::Lifetime;
    collected.matrix_id =
        holdings_.catalog.Add(owner, std::move(result), output.keep ? kSession : kWhileInUse);
    collected.id_is_new = true;
  }
  return collected;
}

JobStatus Frontend::GetJob(const std::string& caller, const std::string& id) {
  const std::string owner = holdings_.ManagedBy(caller, id);
  std::optional<JobStatus> saved = holdings_.saved_jobs.Get(owner, id);
  return saved ? std::move(*saved) : holdings_.jobs.Get(owner, id);
}

wire::HeldJob Frontend::HoldJob(const Owner& holder, const std::string& id) {
  if (holder.session.empty()) Refuse("only a session can hold a job, and there is no session_id");
  const std::string owner = holdings_.ManagedBy(holder.caller, id);
  const auto hold = [&] {
    if (holdings_.ids.IsForeign(Ids::kJob, id)) return holdings_.saved_jobs.Hold(id);
    return holdings_.jobs.Hold(owner, id, [this] { return lifecycle().NewErrand(); });
  };
  return {GetJob(owner, id), holdings_.catalog.AddHold(holder, hold)};
}

void Frontend::WaitJob(const Owner& waiter, const std::string& id, std::optional<Duration> timeout,
                       bool with_result, const std::stop_token& cancel, Reply<WaitResult> reply) {
  if (const std::optional<JobStatus> saved = holdings_.saved_jobs.Get(waiter.caller, id)) {
    const bool loads = with_result && saved->has_result;
    AnswerWait(*saved, loads ? holdings_.saved_jobs.Result(*saved) : nullptr, with_result, reply);
    return;
  }
  if (!waiter.session.empty()) {
    const MatrixPtr result = holdings_.jobs.PendingResult(waiter.caller, id);
    holdings_.catalog.CheckOwner(waiter);
    if (result) scheduler_.Sponsor(result->AsInput(), waiter.session);
  }
  holdings_.jobs.Wait(
      waiter.caller, id, timeout, cancel,
      [this, with_result, reply = std::move(reply)](const JobStatus& status, MatrixPtr result) {
        AnswerWait(status, std::move(result), with_result, reply);
      });
}

void Frontend::AnswerWait(const JobStatus& status, MatrixPtr result, bool with_result,
                          const Reply<WaitResult>& reply) {
  const bool wanted = with_result && status.state == JobState::kSucceeded;
  if (wanted && result && result->size() <= wire::kMaxInlineBytes) {
    const auto hand_over = [this, reply, status](BufferPtr data) {
      metrics_.CountBytes(Metrics::kInline, Metrics::kOut, data->size());
      data->delivery().Finish();
      reply.succeed({status, std::move(data)});
    };
    WhenOnHost(std::exchange(result, nullptr)->AsInput(), {hand_over, reply.fail});
    return;
  }
  workers_.Post([reply, status, deleted = wanted && !result] {
    if (deleted) {
      reply.fail(ResultDeleted(status.id));
    } else {
      reply.succeed({status, nullptr});
    }
  });
}

void Frontend::CancelJob(const std::string& caller, const std::string& id,
                         Reply<WaitResult> reply) {
  const std::string owner = holdings_.ManagedBy(caller, id);
  if (!holdings_.saved_jobs.Get(owner, id)) holdings_.jobs.Cancel(owner, id);
  WaitJob({owner, ""}, id, std::nullopt, false, {}, std::move(reply));
}

std::string Frontend::OwnerToList(const std::string& caller, const PageRequest& page) const {
  if (page.owner.empty() || page.owner == caller) return caller;
  if (holdings_.store.IsAdmin(caller)) return page.owner;
  Fail(ErrorCode::kPermissionDenied, "only an admin may list what others have, and you are ",
       Quote(caller), "; the daemon's --admin flag names them");
}

// Those of earlier runs come first.
Page<JobStatus> Frontend::ListJobs(const std::string& caller, const PageRequest& page) {
  const std::string owner = OwnerToList(caller, page);
  return MakePage(page, &JobStatus::id, [&](size_t count) {
    const bool among_saved =
        page.token.empty() || holdings_.saved_jobs.OwnerOf(page.token) == owner;
    if (!among_saved) {
      return About("the page token", [&] { return holdings_.jobs.List(owner, page.token, count); });
    }
    std::vector<JobStatus> jobs = holdings_.saved_jobs.List(owner, page.token, count);
    std::ranges::move(holdings_.jobs.List(owner, "", count - jobs.size()),
                      std::back_inserter(jobs));
    return jobs;
  });
}

void Frontend::CreateMatrices(const Owner& owner, std::vector<wire::NewMatrix> matrices,
                              std::span<const std::string> used_with, std::stop_token cancel,
                              Reply<std::vector<std::string>> reply) {
  holdings_.catalog.CheckOwner(owner);
  lifecycle().CheckAdmits();
  std::vector<BufferSpec> specs;
  specs.reserve(matrices.size());
  std::vector<ViewSpec> on_disk;
  for (const wire::NewMatrix& matrix : matrices) {
    specs.push_back(
        CheckNewMatrix(Cat("matrix ", specs.size() + 1), matrix, holdings_.disk.enabled()));
    if (specs.back().on_disk) on_disk.push_back(matrix.view);
  }
  if (used_with.size() > kInputs.size()) {
    Refuse("used_with has ", used_with.size(), " matrices, but may have at most ", kInputs.size());
  }
  std::vector<MatrixPtr> used;
  for (const std::string& reference : used_with) {
    used.push_back(holdings_.Find(owner.caller, reference));
  }
  const std::vector<FilePtr> files = holdings_.disk.Reserve(owner.caller, on_disk);
  const auto reserved =
      std::make_shared<std::vector<BufferPtr>>(holdings_.Reserve(owner, specs, std::move(used)));
  for (size_t i = 0, next = 0; i < specs.size(); ++i) {
    if (specs[i].on_disk) (*reserved)[i]->MoveTo(files[next++], holdings_.store.StagerOfUnpinned());
  }

  intake_.PostAllocation(*reserved, [this, owner, reserved, matrices = std::move(matrices),
                                     cancel = std::move(cancel), reply = std::move(reply)] {
    std::vector<std::string> ids;
    Receipts saved;
    const std::optional<Error> failure = FailureOf([&] {
      const std::vector<BufferPtr> buffers = std::move(*reserved);
      if (cancel.stop_requested()) throw CallCancelled();
      ids = AddUpload(owner, matrices, buffers, saved);
    });
    if (failure) saved.push_back(FailedReceipt(*failure));
    WhenAllSettled(saved, [this, owner, ids, reply](const std::optional<Error>& error) {
      for (const std::string& id : ids) {
        if (error) holdings_.catalog.Delete(owner.caller, id);
      }
      error ? reply.fail(*error) : reply.succeed(ids);
    });
  });
}

std::vector<std::string> Frontend::AddUpload(const Owner& owner,
                                             std::span<const wire::NewMatrix> matrices,
                                             std::span<const BufferPtr> buffers, Receipts& saved) {
  for (const BufferPtr& buffer : buffers) buffer->Allocate();
  std::vector<MatrixPtr> made;
  for (const wire::NewMatrix& wanted : matrices) {
    made.push_back(NewEntry(owner.caller, wanted, buffers[made.size()], holdings_));
  }
  std::vector<std::string> ids = holdings_.catalog.AddUpload(owner, made, upload_timeout_);
  for (const MatrixPtr& matrix : made) {  // No write will come to an empty one.
    if (matrix->size() > 0 || matrix->name().empty()) continue;
    saved.push_back(Save(holdings_, {{matrix}, owner.caller}));
  }
  return ids;
}

void Frontend::Write(const std::string& caller, const std::string& reference, int64_t offset,
                     Pieces data, Receipts* receipts) {
  const MatrixPtr matrix = holdings_.Find(caller, reference);
  About(Describe(reference), [&] { matrix->Write(offset, data); });
  if (receipts == nullptr || matrix->buffer().file() == nullptr) return;
  std::erase_if(*receipts,
                [](const Receipt& one) { return one->state() == Buffer::State::kReady; });
  Receipt saved = matrix->WhenFilled();
  if (saved && std::ranges::count(*receipts, saved) == 0) receipts->push_back(std::move(saved));
}

void Frontend::Fill(const std::string& caller, const std::vector<std::string>& references,
                    Loan& loan, std::stop_token cancel, Loan::Done done) {
  std::vector<Loan::Part> parts;
  std::vector<MatrixPtr> on_disk;
  int64_t bytes = 0;
  for (int i = 0; i < std::ssize(references); ++i) {
    const MatrixPtr matrix = holdings_.Find(caller, references[i]);
    if (matrix->buffer().file() != nullptr) on_disk.push_back(matrix);
    for (const ByteRange& range : matrix->Missing()) {
      parts.push_back({i, range});
      bytes += range.count;
    }
  }
  loan.Open({caller, ""}, bytes, false);
  // Each piece looks its matrix up, so that one which stalls can be deleted.
  const auto write = [this, caller,
                      ids = std::make_shared<const std::vector<std::string>>(references)](
                         const Loan::Part& part, Pieces data) {
    Write(caller, ids->at(part.matrix), part.range.offset, data);
  };
  const auto collected = [done = std::move(done), on_disk = std::vector<std::weak_ptr<MatrixEntry>>(
                                                      on_disk.begin(), on_disk.end())](
                             const std::optional<Error>& failure) {
    Receipts saved = {failure ? FailedReceipt(*failure) : nullptr};
    for (const std::weak_ptr<MatrixEntry>& weak : on_disk) {
      const MatrixPtr matrix = weak.lock();
      saved.push_back(
          matrix ? matrix->WhenFilled()
                 : FailedReceipt({ErrorCode::kNotFound, "a matrix was deleted meanwhile"}));
    }
    WhenAllSettled(saved, done);
  };
  loan.Collect(std::move(parts), std::move(cancel), write, collected);
}

void Frontend::Read(const Owner& reader, const std::string& reference,
                    const std::stop_token& cancel, Reply<BufferPtr> reply, Loan* loan) {
  // Whichever comes first takes the buffer and answers: its settling, or the cancellation.
  struct Race {
    std::atomic<bool> over = false;
    BufferPtr buffer;
    Reply<BufferPtr> reply;
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  };
  const MatrixPtr matrix = holdings_.Use(reader, reference);
  const auto race = std::make_shared<Race>();
  race->buffer = About(Describe(reference), [&] { return matrix->AsInput(); });
  race->reply = std::move(reply);
  if (loan != nullptr) loan->Open({reader.caller, ""}, matrix->size(), false);
  const auto finish = [this, reference](Race& same, bool cancelled) {
    if (same.over.exchange(true)) return;
    BufferPtr buffer = std::move(same.buffer);
    if (!cancelled && buffer->state() != Buffer::State::kFailed) {
      WhenOnHost(std::move(buffer), same.reply);
      return;
    }
    const Error error =
        cancelled
            ? CallCancelled()
            : Error(ErrorCode::kDependencyFailed,
                    Cat(Describe(reference),
                        ": the product that was to fill it failed: ", buffer->failure().what()));
    buffer.reset();
    workers_.Post([fail = same.reply.fail, error] { fail(error); });
  };
  if (matrix->size() == 0) {
    finish(*race, false);
    return;
  }
  race->on_cancel.emplace(cancel, [finish, &same = *race] { finish(same, true); });
  matrix->buffer().WhenSettled([finish, race] { finish(*race, false); });
}

void Frontend::WhenOnHost(BufferPtr buffer, Reply<BufferPtr> reply) {
  const bool on_host = buffer->on_host();
  const Receipt verified = buffer->Verify();
  const auto held = std::make_shared<BufferPtr>(std::move(buffer));
  const auto answer = [this, held, reply = std::move(reply)](const std::optional<Error>& error) {
    workers_.Post([held, reply, error] {
      AnswerWith(reply, [&] {
        BufferPtr same = std::move(*held);
        if (error) throw Error(*error);
        return same;
      });
    });
  };
  if (on_host) {
    WhenAllSettled({verified}, answer);
  } else {
    scheduler_.BringToHost(*held, answer);
  }
}

MatrixInfo Frontend::InfoOf(const MatrixEntry& matrix, const std::string& name) const {
  const Buffer& buffer = matrix.buffer();
  const Buffer::State state = buffer.state();
  const bool ready =
      state == Buffer::State::kReady || (state == Buffer::State::kPending && matrix.size() == 0);
  return {.name = name,
          .spec = matrix.view(),
          .array_shape = matrix.array_shape(),
          .bytes = matrix.size(),
          .ready = ready,
          .on_host = ready && buffer.on_host(),
          .devices = holdings_.store.DevicesWith(buffer),
          .shared = !matrix.shared_by().empty(),
          .on_disk = buffer.file() != nullptr};
}

wire::FoundMatrix Frontend::GetMatrix(const Owner& owner, const std::string& reference) {
  const MatrixPtr matrix = holdings_.Find(owner.caller, reference);
  wire::FoundMatrix found{.missing = matrix->Missing()};
  found.info = InfoOf(*matrix, reference.starts_with('@') ? reference.substr(1) : "");
  if (const DataFile* const file = matrix->buffer().file()) {
    found.version = file->id();
  } else if (matrix->buffer().reusable()) {  // Otherwise its identity would take a pass over it.
    found.version = Cat(holdings_.ids.boot_id(), "-", matrix->Identity());
  }
  if (!owner.session.empty()) {
    found.matrix_id = holdings_.catalog.Add(owner, matrix, Catalog::Lifetime::kSession);
    // A read or a product that waits for it comes next.
    if (!found.info.ready && found.missing.empty()) {
      scheduler_.Sponsor(matrix->AsInput(), owner.session);
    }
  }
  return found;
}

Page<MatrixInfo> Frontend::ListMatrices(const std::string& caller, const PageRequest& page) const {
  const std::string owner = OwnerToList(caller, page);
  if (page.handles) {
    return MakePage(page, &MatrixInfo::handle, [&](size_t count) {
      std::vector<MatrixInfo> items;
      for (const auto& [id, matrix] : holdings_.catalog.List(owner, page.token, count)) {
        items.emplace_back(InfoOf(*matrix, "")).handle = id;
      }
      return items;
    });
  }
  return MakePage(page, &MatrixInfo::name, [&](size_t count) {
    if (!page.token.empty()) About("the page token", [&] { CheckName(page.token); });
    std::vector<MatrixInfo> items;
    for (const auto& [info, matrix] : holdings_.names.List(owner, page.token, count)) {
      items.push_back(matrix ? InfoOf(*matrix, info.name) : info);
    }
    return items;
  });
}

bool Frontend::Delete(const std::string& caller, const std::string& reference, Receipts* receipts) {
  Receipts unawaited;
  return reference.starts_with(wire::kReleasePrefix)
             ? intake_.Release(caller, reference.substr(wire::kReleasePrefix.size()))
             : holdings_.Delete(caller, reference, receipts != nullptr ? *receipts : unawaited);
}

std::vector<CallerUsage> Frontend::ListCallers(const std::string& caller) {
  std::map<std::string, CallerUsage> usage = {{caller, {}}};
  const auto add = [&](auto field, const auto& amounts) {
    for (const auto& [one, amount] : amounts) usage[one].*field = amount;
  };
  add(&CallerUsage::memory_bytes, holdings_.store.BytesByCaller());
  add(&CallerUsage::disk_bytes, holdings_.disk.BytesByCaller());
  add(&CallerUsage::jobs, scheduler_.places().UsedByEach());
  add(&CallerUsage::device_time, scheduler_.DeviceTimeByCaller());
  std::vector<CallerUsage> listed;
  for (auto& [name, one] : usage) {
    one.caller = name;
    if (name == caller || holdings_.store.IsAdmin(caller)) listed.push_back(one);
  }
  return listed;
}

Receipt Frontend::TidyDisk() {
  holdings_.disk.Tidy();
  return holdings_.saved_jobs.Tidy();
}

std::string Frontend::Attach(const Owner& owner, Duration linger) {
  if (linger > wire::kMaxLinger) {
    Refuse("the session would linger for ", FormatDuration(linger), ", but may for at most ",
           FormatDuration(wire::kMaxLinger));
  }
  std::string id = holdings_.catalog.Attach(owner, linger);
  scheduler_.CountStream(id, 1);
  return id;
}

void Frontend::Detach(const Owner& owner, Duration least_linger) {
  holdings_.catalog.Detach(owner.session, least_linger,
                           [this, owner] { intake_.EndJobsOf(owner.session); });
  scheduler_.CountStream(owner.session, -1);
}

void Frontend::WarmUp(bool for_local, bool for_remote) {
  holdings_.rings.KeepReady(for_local, for_remote);
  Rehearse(backend_.devices, holdings_.store, scheduler_);
}

void Frontend::CheckDevices() {
  if (lifecycle().fault()) return;
  for (const auto& device : backend_.devices) {
    if (const std::optional<Error> fault = device->Fault()) {
      lifecycle().Stop(fault);
      scheduler_.FailAll(*fault);
      return;
    }
  }
}

ServerInfo Frontend::Info() {
  ServerInfo info{.version = GEMM_VERSION,
                  .boot_id = holdings_.ids.boot_id(),
                  .backend = backend_.name,
                  .backend_note = backend_.note,
                  .devices = {},
                  .host_memory = holdings_.store.host_info(),
                  .jobs = scheduler_.places().used(),
                  .max_jobs = scheduler_.places().limit(),
                  .max_inline_bytes = wire::kMaxInlineBytes,
                  .shared_memory = holdings_.store.shared_info(),
                  .stopping = holdings_.lifecycle.stopping(),
                  .disk = holdings_.disk.info()};
  for (const auto& device : backend_.devices) {
    info.devices.push_back(
        {device->name(), device->lane_count(), holdings_.store.device(info.devices.size()).info()});
  }
  return info;
}

}  // namespace gemm
