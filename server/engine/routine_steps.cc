#include "server/engine/routine_steps.h"

#include <algorithm>
#include <utility>

namespace gemm {
namespace {

// Gives each matrix its device memory. An input goes straight to where the routine works on it, if
// it needs no converting; and the output that replaces it is that same memory.
class RoutineLayout {
 public:
  RoutineLayout(const RoutineJob& job, const std::vector<RoutinePlace>& places, std::byte* scratch)
      : scratch_(scratch) {
    const RoutineProblem& problem = job.problem;
    step.inputs.resize(problem.inputs.size());
    std::vector<bool> placed(problem.inputs.size());
    size_t place = problem.inputs.size();
    for (const RoutineProblem::Output& output : problem.outputs) {
      Tile tile{nullptr, output.working};
      if (output.wanted && places[place++].has_replica) {
        tile.base = places[place - 1].replica;
      } else if (output.wanted || output.replaces) {
        tile = Take(output.working);
      }
      step.outputs.push_back(tile);
      if (!output.replaces) continue;
      step.inputs[*output.replaces] = tile;
      placed[*output.replaces] = true;
    }
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      const auto& [given, working, part, read] = problem.inputs[i];
      if (!placed[i]) step.inputs[i] = Take(working);
      const bool by_rows = given.layout() == Layout::kRowMajor && given.shape.cols > 1;
      if (!read) {
        step.sources.emplace_back();
      } else if (places[i].has_replica) {
        step.sources.push_back({places[i].replica, given});
      } else if (given.type == working.type && !by_rows) {
        step.sources.push_back(step.inputs[i]);
      } else {
        step.sources.push_back(Take(Strided::Packed(given.type, given.shape, given.layout())));
      }
    }
    const Tile work = Take(Strided::Packed(ElementType::kI8, {1, 1, job.workspace_bytes}, {}));
    if (work) step.workspace = {work.base, static_cast<size_t>(job.workspace_bytes)};
  }

  RoutineStep step;
  int64_t bytes = 0;

 private:
  Tile Take(const Strided& view) {
    const int64_t size = RoundUp(Tile{nullptr, view}.bytes(), Allocator::kAlignment);
    const int64_t offset = std::exchange(bytes, bytes + size);
    return {scratch_ != nullptr ? scratch_ + offset : nullptr, view};
  }

  std::byte* scratch_;
};

// Boxes of about `step_bytes` that cover the part, each of whole lines or of a piece of one.
std::vector<Box> PanelsOf(const Strided& view, Part part, int64_t step_bytes) {
  if (view.layout() == Layout::kRowMajor && view.shape.cols > 1) part = {};
  const bool by_rows = view.layout() == Layout::kRowMajor;
  const Shape lines = by_rows ? view.shape : view.Transposed().shape;
  int64_t most = std::max<int64_t>(step_bytes / SizeOf(view.type), 1);
  // A panel goes beyond a triangle by half a square of its width.
  if (!part.whole) most = std::min(most, lines.cols * std::max<int64_t>(lines.rows / 16, 256));
  std::vector<Box> panels;
  for (int64_t done = 0; done < lines.elements();) {
    const auto [at, box] = BoxFrom(lines, done, most);
    done += box.elements();
    if (by_rows) {
      panels.push_back({at, box});
      continue;
    }
    const int64_t begin = std::max(at.cols, part.RowsOf(at.rows, lines.cols).begin);
    const int64_t end =
        std::min(at.cols + box.cols, part.RowsOf(at.rows + box.rows - 1, lines.cols).end);
    if (begin < end) panels.push_back({{0, begin, at.rows}, {1, end - begin, box.rows}});
  }
  return panels;
}

}  // namespace

int64_t ScratchBytes(const RoutineJob& job, const std::vector<RoutinePlace>& places) {
  return RoutineLayout(job, places, nullptr).bytes;
}

Steps RoutineSteps(const std::shared_ptr<const RoutineJob>& job,
                   const std::vector<RoutinePlace>& places, std::byte* scratch,
                   int64_t step_bytes) {
  const RoutineProblem& problem = job->problem;
  RoutineStep routine = RoutineLayout(*job, places, scratch).step;
  routine.problem = {job, &problem};
  std::vector<Step> steps;
  const auto add = [&](Queue queue, Operation operation, size_t matrix, int64_t after) {
    steps.push_back(
        {std::ssize(steps), queue, std::move(operation), {after, kNoStep}, matrix, true});
  };

  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const RoutineProblem::Input& input = problem.inputs[i];
    const RoutinePlace& place = places[i];
    if (!input.read) continue;
    const Strided all = Strided::Packed(ElementType::kI8, {1, 1, place.bytes_to_fill}, {});
    const Tile to = place.has_replica ? Tile{place.replica, all} : routine.sources[i];
    const Tile from{place.host, place.has_replica ? all : input.given};
    for (const auto& [at, box] :
         PanelsOf(to.view, place.has_replica ? Part() : input.part, step_bytes)) {
      add(kUploadQueue, Upload{to.Block(at, box), from.Block(at, box)}, i, kNoStep);
    }
  }
  const int64_t computed = std::ssize(steps);
  add(kComputeQueue, routine, SIZE_MAX, computed - 1);

  for (size_t i = 0; i < job->targets.size(); ++i) {
    const size_t place = problem.inputs.size() + i;
    const int output = problem.settings.outputs[i];
    if (places[place].has_replica) continue;
    const Tile& from = routine.outputs[output];
    const Tile to{places[place].host, job->targets[i].view};
    const Part part = job->targets[i].only_triangle ? problem.outputs[output].part : Part();
    for (const auto& [at, box] : PanelsOf(from.view, part, step_bytes)) {
      add(kDownloadQueue, Download{to.Block(at, box), from.Block(at, box)}, place, computed);
    }
  }
  return [steps = std::move(steps), next = size_t{0}]() mutable {
    return next < steps.size() ? std::optional(std::move(steps[next++])) : std::nullopt;
  };
}

}  // namespace gemm
