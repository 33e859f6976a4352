#include "client/formats/matrix_market.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <utility>
#include <vector>

#include "client/formats/convert.h"
#include "client/formats/text/text_writer.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

using WideComplex = std::complex<double>;

enum class Values { kReal, kInteger, kComplex, kPattern };
enum class Symmetry { kGeneral, kSymmetric, kSkew, kHermitian };

// The first few words of a line.
struct Words {
  std::array<std::string_view, 5> text{};
  size_t count = 0;

  explicit Words(std::string_view line) {
    FieldReader fields(line, Separator::kSpaces);
    for (auto field = fields.Next(); field; field = fields.Next(), ++count) {
      if (count < text.size()) text[count] = field->text;
    }
  }
};

// Which of `names` it is, in any case.
size_t Choose(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, LowerCase(word));
  if (found != names.end()) return found - names.begin();
  std::string known;
  for (const std::string_view name : names) known += Cat(known.empty() ? "" : " or ", name);
  Refuse("its first line has ", Quote(word), " in the place of ", known);
}

std::optional<Line> NextEntry(LineReader& lines) {
  std::optional<Line> line = lines.Next();
  while (line && TrimBlanks(line->text).empty()) line = lines.Next();
  return line;
}

template <class Body>
void AtLine(const Line& line, Body body) {
  try {
    body(Words(line.text));
  } catch (const Error& error) {
    Refuse("line ", line.number, ": ", error.what());
  }
}

int64_t ParseWhole(std::string_view text) {
  int64_t value = 0;
  ParseElement(text, ElementType::kI64, reinterpret_cast<std::byte*>(&value));
  return value;
}

struct Header {
  bool coordinate = false;
  Values values = Values::kReal;
  Symmetry symmetry = Symmetry::kGeneral;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t entries = 0;

  explicit Header(LineReader& lines) {
    std::optional<Line> banner = lines.Next();
    while (banner->comment.empty()) banner = lines.Next();
    const Words words(banner->comment.substr(banner->comment.find_first_not_of("% \t")));
    Choose(words.text[1], {"matrix"});
    coordinate = Choose(words.text[2], {"array", "coordinate"}) == 1;
    const std::string field = LowerCase(words.text[3]);
    if (field == "unsigned-integer") {  // SciPy's.
      values = Values::kInteger;
    } else if (field != "double") {
      values = static_cast<Values>(Choose(field, {"real", "integer", "complex", "pattern"}));
    }
    symmetry = static_cast<Symmetry>(
        Choose(words.text[4], {"general", "symmetric", "skew-symmetric", "hermitian"}));
    if (!coordinate && values == Values::kPattern) Refuse("a pattern must have coordinates");

    const std::optional<Line> size = NextEntry(lines);
    if (!size) Refuse("it ends before the line that gives its size");
    AtLine(*size, [&](const Words& numbers) { ReadSize(numbers); });
  }

  void ReadSize(const Words& numbers) {
    if (numbers.count != (coordinate ? 3U : 2U)) {
      Refuse("it must give the numbers of rows",
             coordinate ? ", columns and entries" : " and columns");
    }
    rows = ParseWhole(numbers.text[0]);
    cols = ParseWhole(numbers.text[1]);
    CheckView("the size", {.type = ElementType::kC128, .rows = rows, .cols = cols});
    if (symmetry != Symmetry::kGeneral && rows != cols) {
      Refuse("it is ", rows, "x", cols, ", but only a square matrix can have a symmetry");
    }
    if (coordinate) {
      entries = ParseWhole(numbers.text[2]);
    } else if (symmetry == Symmetry::kGeneral) {
      entries = rows * cols;
    } else {
      entries = rows * (symmetry == Symmetry::kSkew ? rows - 1 : rows + 1) / 2;
    }
  }

  // Of an array's column, the first row that the file has.
  int64_t TopOf(int64_t col) const {
    if (symmetry == Symmetry::kGeneral) return 0;
    return symmetry == Symmetry::kSkew ? col + 1 : col;
  }
};

// Fills a zeroed, column-major matrix of int64_t, double or WideComplex.
template <class T>
class EntryReader {
 public:
  EntryReader(const Header& header, std::span<T> elements) : header_(header), elements_(elements) {}

  void Read(LineReader lines) {
    Place next{header_.TopOf(0), 0};
    while (const std::optional<Line> line = NextEntry(lines)) {
      AtLine(*line, [&](const Words& words) {
        const size_t first = header_.coordinate ? 2 : 0;
        const size_t count = first + (header_.values == Values::kPattern ? 0 : 1) +
                             (header_.values == Values::kComplex ? 1 : 0);
        if (words.count != count)
          Refuse("it has ", words.count, " numbers, but an entry has ", count);
        if (header_.coordinate) {
          next = {Index(words.text[0], header_.rows, "row"),
                  Index(words.text[1], header_.cols, "column")};
        }
        // The entries were counted, but the file may have changed since.
        if (next.row >= header_.rows || next.col >= header_.cols)
          Refuse("it is one entry too many");
        Store(next, Value(words, first));
      });
      if (++next.row == header_.rows) next = {header_.TopOf(next.col + 1), next.col + 1};
    }
    MirrorCoordinates();
  }

 private:
  struct Place {
    int64_t row;
    int64_t col;
  };

  T& At(const Place& place) { return elements_[(place.col * header_.rows) + place.row]; }
  T& Opposite(const Place& place) { return At({place.col, place.row}); }

  static int64_t Index(std::string_view text, int64_t extent, std::string_view name) {
    const int64_t index = ParseWhole(text);
    if (index < 1 || index > extent) Refuse(name, " ", index, " must lie between 1 and ", extent);
    return index - 1;
  }

  T Value(const Words& words, size_t first) const {
    if (header_.values == Values::kPattern) return 1;
    if constexpr (std::is_integral_v<T>) {
      return ParseWhole(words.text[first]);
    } else {
      std::array<double, 2> parts{};
      for (size_t i = first; i < words.count; ++i) {
        ParseElement(words.text[i], ElementType::kF64,
                     reinterpret_cast<std::byte*>(&parts[i - first]));
      }
      if constexpr (std::is_same_v<T, WideComplex>) return {parts[0], parts[1]};
      return parts[0];
    }
  }

  static T Sum(T x, T y) {
    T sum{};
    bool overflows = false;
    if constexpr (std::is_integral_v<T>) {
      overflows = __builtin_add_overflow(x, y, &sum);
    } else {
      const auto finite = [](WideComplex z) {
        return std::isfinite(z.real()) && std::isfinite(z.imag());
      };
      sum = x + y;
      overflows = finite(x) && finite(y) && !finite(sum);
    }
    if (overflows)
      Refuse("its sum with an earlier entry there is outside the range of ", ElementTypeOf<T>());
    return sum;
  }

  T Mirrored(T value) const {
    if constexpr (std::is_same_v<T, WideComplex>) {
      if (header_.symmetry == Symmetry::kHermitian) return std::conj(value);
    }
    if (header_.symmetry != Symmetry::kSkew) return value;
    if constexpr (std::is_integral_v<T>) {
      if (value == INT64_MIN) Refuse("the negative of ", value, " is outside the range of i64");
    }
    return T{} - value;
  }

  void Store(const Place& place, T value) {
    At(place) = At(place) == T{} ? value : Sum(At(place), value);
    if (header_.symmetry == Symmetry::kGeneral) return;
    if (place.row == place.col) {
      if (header_.symmetry == Symmetry::kSkew && value != T{}) {
        Refuse("a skew-symmetric matrix has zeros on its diagonal");
      }
      if (header_.symmetry == Symmetry::kHermitian && std::imag(value) != 0) {
        Refuse("a Hermitian matrix has real numbers on its diagonal");
      }
    } else if (header_.coordinate) {
      to_mirror_.push_back(place);
    } else {
      Opposite(place) = Mirrored(value);
    }
  }

  // An entry may lie on either side of the diagonal. With both, it is unclear whether they add up.
  void MirrorCoordinates() {
    std::erase_if(to_mirror_, [&](const Place& place) { return At(place) == T{}; });
    for (const Place& place : to_mirror_) {
      if (Opposite(place) == T{}) continue;
      Refuse("it has entries at both (", place.row + 1, ", ", place.col + 1, ") and (",
             place.col + 1, ", ", place.row + 1,
             "), but its first line says that one implies the other; if it ",
             "lists the whole matrix, end that line in 'general'");
    }
    for (const Place& place : to_mirror_) Opposite(place) = Mirrored(At(place));
  }

  const Header& header_;
  const std::span<T> elements_;
  std::vector<Place> to_mirror_;
};

// What the entries are read and summed in, so that each is rounded to `wanted` only at the end.
ElementType WideType(const Header& header, std::optional<ElementType> wanted) {
  if (header.values == Values::kComplex) return ElementType::kC128;
  const bool whole = header.values == Values::kInteger && !wanted;
  return whole || (wanted && IsInteger(*wanted)) ? ElementType::kI64 : ElementType::kF64;
}

}  // namespace

// Some collections publish it with one percent sign.
bool IsMatrixMarket(std::string_view bytes) {
  const std::string start = LowerCase(bytes.substr(0, 64));
  const size_t percent = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  const size_t name = start.find_first_not_of("% ", percent);
  return name != std::string::npos && start[percent] == '%' &&
         std::string_view(start).substr(name).starts_with("matrixmarket");
}

Loaded ReadMatrixMarket(std::string_view bytes, std::optional<ElementType> type,
                        const ReadLimits& limits) {
  const std::string_view text = PlainText(bytes);
  if (!IsMatrixMarket(text) || !Trim(text).starts_with('%')) {
    Refuse("it does not begin with a line such as %%MatrixMarket matrix array real general");
  }
  LineReader lines(text);
  const Header header(lines);
  int64_t entries = 0;
  for (LineReader ahead = lines; NextEntry(ahead);) ++entries;
  if (entries != header.entries) {
    Refuse("its header promises ", header.entries, " entries, but the file holds ", entries,
           ", counting one on each line");
  }
  const ViewSpec spec{.type = WideType(header, type),
                      .rows = header.rows,
                      .cols = header.cols,
                      .layout = Layout::kColMajor};
  if (header.coordinate) limits.CheckDense(spec);

  Matrix matrix(spec);
  std::ranges::fill(matrix.view().bytes(), std::byte{0});
  switch (spec.type) {
    case ElementType::kI64: EntryReader(header, matrix.elements<int64_t>()).Read(lines); break;
    case ElementType::kF64: EntryReader(header, matrix.elements<double>()).Read(lines); break;
    default: EntryReader(header, matrix.elements<WideComplex>()).Read(lines);
  }
  if (type && *type != spec.type) matrix = ConvertMatrix(matrix.view(), *type);
  return Loaded::Own(std::move(matrix));
}

void WriteMatrixMarket(const View& view, Sink& sink) {
  const Strided strided = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const Shape& shape = strided.shape;
  const bool complex = IsComplex(strided.type);
  const ElementType part = PartType(strided.type);
  const std::string_view real_name = IsInteger(part) ? "integer" : "real";
  sink.Write(Cat("%%MatrixMarket matrix array ", complex ? "complex" : real_name, " general\n",
                 shape.rows, " ", shape.cols, "\n"));
  WriteEach(shape.rows * shape.cols, sink, [&](int64_t i, std::string& text) {
    const int64_t index = strided.Index({0, i % shape.rows, i / shape.rows});
    const std::byte* element = &view.bytes()[index * SizeOf(strided.type)];
    text += FormatElement(part, element, Digits::kExact);
    if (complex) text += ' ' + FormatElement(part, element + SizeOf(part), Digits::kExact);
    text += '\n';
  });
}

}  // namespace gemm
