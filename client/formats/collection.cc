#include "client/formats/collection.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "client/formats/binary_array.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// "'a', 'b' and 7 more".
std::string SomeNames(const std::vector<Entry>& entries) {
  constexpr size_t kMost = 8;
  std::string text;
  for (size_t i = 0; i < std::min(entries.size(), kMost); ++i) {
    if (i > 0) text += i + 1 == entries.size() ? " and " : ", ";
    text += Quote(entries[i].name);
  }
  return entries.size() > kMost ? Cat(text, " and ", entries.size() - kMost, " more") : text;
}

// Those that `wanted` likes, or else all.
template <class Predicate>
std::vector<Entry> Preferring(const std::vector<Entry>& entries, Predicate wanted) {
  std::vector<Entry> some;
  std::ranges::copy_if(entries, std::back_inserter(some), wanted);
  return some.empty() ? entries : some;
}

Entry NamedEntry(Collection& collection, const std::string& name) {
  if (const std::optional<Entry> entry = collection.Find(name)) return *entry;
  const std::vector<Entry> all = collection.List();
  if (all.empty()) Refuse("it holds no matrix");
  const std::vector<Entry> like = Preferring(all, [&](const Entry& entry) {
    return LowerCase(entry.name).find(LowerCase(name)) != std::string::npos;
  });
  Refuse("it has no matrix ", Quote(name), ", but has ", SomeNames(like),
         "; gemm-client ls FILE lists them all");
}

}  // namespace

int64_t Entry::bytes() const { return PackedBytes("the matrix", SpecOf(type, extents)); }

std::optional<Entry> Collection::Find(const std::string& name) {
  const std::vector<Entry> entries = List();
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? std::nullopt : std::optional(*found);
}

ChosenEntry ChooseEntry(Collection& collection, const std::optional<std::string>& name,
                        std::string_view path, const ReadOptions& options) {
  if (name) return {NamedEntry(collection, *name)};
  const std::vector<Entry> all = collection.List();
  if (all.empty()) Refuse("it holds no matrix");
  // One that cannot be read may be just the one that is meant.
  const std::vector<Entry> matrices = Preferring(all, [](const Entry& entry) {
    return entry.is_readable() ? !entry.extents.empty() : entry.problem != kItIsText;
  });
  if (matrices.size() > 1) {
    const std::string example = Preferring(matrices, std::mem_fn(&Entry::is_readable)).front().name;
    Refuse("it holds ", SomeNames(matrices), "; name one, as in ",
           Escape(Cat(path == "-" ? "/dev/stdin" : path, ":", example)), options.or_all,
           "; gemm-client ls FILE lists them with their shapes");
  }
  return {matrices.front(), all.size() > 1};
}

Loaded ReadEntry(Collection& collection, const std::optional<std::string>& name,
                 std::string_view path, const ReadOptions& options) {
  const auto [entry, passes_over_others] = ChooseEntry(collection, name, path, options);
  if (!entry.is_readable()) Refuse(name ? "" : Quote(entry.name) + ": ", entry.problem);
  Loaded loaded = collection.Read(entry, options);
  if (passes_over_others) {
    loaded.notes.insert(loaded.notes.begin(), Cat("read ", Quote(entry.name), ", its only matrix"));
  }
  return loaded;
}

}  // namespace gemm
