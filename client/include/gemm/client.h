// The C++ client of gemmd. Link gemm::client, from find_package(gemm).
#pragma once

#include <chrono>
#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gemm/activation.h"
#include "gemm/error.h"
#include "gemm/interruption.h"
#include "gemm/job.h"
#include "gemm/job_status.h"
#include "gemm/listing.h"
#include "gemm/matrix.h"
#include "gemm/metric.h"
#include "gemm/operand.h"
#include "gemm/routine.h"
#include "gemm/scalar.h"
#include "gemm/server_info.h"
#include "gemm/timings.h"
#include "gemm/view.h"

namespace gemm {

class Fleet;

/// How the largest part of a product's data travelled. Values are only ever appended.
enum class Transport { kInline, kStream, kSharedMemory };

/// How a product was carried out.
struct Report {
  std::string backend;  ///< "cuda" or "cpu".
  Transport transport = Transport::kInline;
  Timings timings;
  bool private_daemon = false;  ///< Whether the client had to start a daemon of its own.
  std::string server{};         ///< The address of the daemon that it ran on.
};

/// How far a transfer has come.
struct Progress {
  bool sending = false;  ///< Otherwise it is fetching.
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

/// A real number; or a matrix that holds one, or is a row or a column of them. With a scale that is
/// floating-point, such as 2.0, integer factors give a floating-point result.
using Scale = std::variant<Scalar, Operand>;

/// D = activation(alpha * op(A) * op(B) + beta * C + bias), where scales may multiply the rows and
/// the columns of op(A) * op(B). Fields are only ever appended.
struct MultiplyOptions {
  Scalar alpha = 1;
  std::optional<Scalar> beta{};  ///< By default 1 with C, and 0 without.
  std::optional<Operand> c{};
  bool transpose_a = false;
  bool transpose_b = false;
  bool conjugate_a = false;
  bool conjugate_b = false;
  std::optional<Operand> bias{};  ///< A vector with one value for each column of D.
  Activation activation = Activation::kNone;
  std::optional<ElementType> compute_type{};  ///< By default the operands' types, promoted.
  std::optional<ElementType> result_type{};   ///< By default it follows from the compute type.
  std::optional<Layout> result_layout{};      ///< By default row-major.
  bool tf32 = false;                          ///< Allows f32 and c64 to be rounded to TF32.
  Report* report = nullptr;                   ///< Filled in on success; not by Submit.
  Priority priority = Priority::kNormal;
  /// The product fails with kDeadlineExceeded if it has not ended this long after the call began;
  /// or, if it was never accepted, with the reason for that.
  std::optional<std::chrono::nanoseconds> timeout{};
  bool reproducible = false;       ///< The same bits each time, whatever else the daemon is doing.
  std::string name{};              ///< Submit and MultiplyAndKeep store the result under this name.
  ArrayShape array_shape{};        ///< They keep this with the result.
  std::string request_id{};        ///< Submit gives the same job again for the same request id.
  std::optional<Scale> scale_a{};  ///< One value, or one for each row of D.
  std::optional<Scale> scale_b{};  ///< One value, or one for each column of D.
  /// For Submit: the job outlasts its client, and its result a restart of the daemon. So it is with
  /// a request id.
  bool durable = false;
};

/// A routine refuses a setting that it does not take. Fields are only ever appended.
struct RoutineOptions {
  /// The indexes of the outputs to compute, in ascending order. If empty, all of them.
  std::vector<int> outputs{};
  Triangle triangle = Triangle::kLower;  ///< That holds a symmetric or triangular matrix.
  Side side = Side::kLeft;
  Transpose transpose_a = Transpose::kNone;
  Transpose transpose_b = Transpose::kNone;  ///< For kGemmt.
  bool unit_diagonal = false;
  Scalar alpha = 1;                  ///< With 0, A and B are not read.
  std::optional<Scalar> beta{};      ///< By default 1 with C, and 0 without. With 0, C is not read.
  bool full = false;                 ///< Q of kQr, and U and V of kSvd, are square.
  std::optional<int64_t> columns{};  ///< Of Q, for kOrgqr. By default one for each reflector.
  /// kLstsq takes singular values up to this part of the largest for zero. By default it is the
  /// type's epsilon times A's longer side.
  std::optional<double> rcond{};
  /// If set, a matrix that is singular or not positive definite is no error. This then gets
  /// LAPACK's `info`, and the outputs are as LAPACK would leave them. Otherwise it gets 0.
  int64_t* info = nullptr;
  Report* report = nullptr;  ///< This and the next two are as in MultiplyOptions.
  Priority priority = Priority::kNormal;
  std::optional<std::chrono::nanoseconds> timeout{};
};

/// Fields are only ever appended.
struct NearestOptions {
  Metric metric = Metric::kDot;
  std::optional<Scale> scale_a{};  ///< Multiplies the queries: one value, or one for each.
  std::optional<Scale> scale_b{};  ///< Likewise for the rows of the corpus.
  Report* report = nullptr;        ///< This and the next two are as in MultiplyOptions.
  Priority priority = Priority::kNormal;
  std::optional<std::chrono::nanoseconds> timeout{};
};

/// Both are row-major, with a row of k for each query. The best comes first, the lower index first
/// among equals, and NaN last.
struct Neighbours {
  Matrix scores;   ///< In the sum type; or in floating point, for a cosine or with a scale.
  Matrix indices;  ///< i64, counting from 0.
};

/// For a new matrix that is made of rows. Fields are only ever appended.
struct RowsOptions {
  std::string name{};  ///< These are as in PutOptions.
  ArrayShape array_shape{};
};

/// Fields are only ever appended.
struct PutOptions {
  /// A named matrix stays until the name is deleted or given to another, across restarts too.
  std::string name{};
  ArrayShape array_shape{};
  bool shared = false;  ///< Every caller may read it, as "OWNER/NAME". It needs a name.
};

/// Fields are only ever appended.
struct ClientOptions {
  /// "unix:PATH" or "HOST:PORT", or several with commas between. A HOST with several addresses is
  /// as many servers. If empty: GEMM_SERVER, or else this user's default socket.
  std::string server{};
  /// A gemmd program, to be started for this client alone if no address is given and no daemon is
  /// at the default socket. It ends with the client and its handles, or with this process.
  std::string private_daemon{};
  /// How long a call is tried again while the daemon is overloaded, or is lost after it had been
  /// reached. A product's own timeout takes its place.
  std::chrono::nanoseconds retry_for = std::chrono::seconds(30);
  /// How many connections carry the pieces of a large matrix over gRPC, from 1 to 64.
  int connections = 8;
  /// PEM files: the authorities that vouch for the server, and this client's certificate and key.
  /// Any of them turns TLS on for TCP. If empty: GEMM_TLS_CA, GEMM_TLS_CERT and GEMM_TLS_KEY.
  std::string tls_ca{};
  std::string tls_cert{};
  std::string tls_key{};
  /// A bearer token, or a file that holds one. If both are empty: the file in GEMM_TOKEN_FILE.
  /// Without TLS it is sent only to a unix socket, to "localhost" or to a loopback address.
  std::string token{};
  std::string token_file{};
};

/// Connects on first use, and again after the connection was lost. Any number of threads may share
/// one; copies share the connection. Calls block, and throw Error.
///
/// A forked child connects again, and may use its parent's handles for as long as the parent keeps
/// them. But gRPC does not survive a fork, so once a process has used TCP, its children cannot.
///
/// With several servers, a product goes to the one that holds its stored operands, or that its name
/// or request id maps to. Any other goes to the least busy, and to the next if that one fails.
class Client {
 public:
  Client() : Client(ClientOptions{}) {}
  explicit Client(const ClientOptions& options);
  // A template, so that braces always mean ClientOptions.
  template <std::convertible_to<std::string_view> Text>
  explicit Client(const Text& server) : Client(ClientOptions{.server = std::string(server)}) {}

  // Declared so that a move copies, and leaves the source usable.
  Client(const Client&) = default;
  Client& operator=(const Client&) = default;
  ~Client() = default;

  Matrix Multiply(const Operand& a, const Operand& b, const MultiplyOptions& options = {}) const;

  /// Writes the elements of `out` and nothing between them. After a failure they are unspecified,
  /// unless `out` overlaps an operand: it is then untouched. If its type would round the result,
  /// `options.result_type` must ask for that.
  void MultiplyInto(const MutableView& out, const Operand& a, const Operand& b,
                    const MultiplyOptions& options = {}) const;

  /// Waits for the product, and leaves its result with the daemon.
  StoredMatrix MultiplyAndKeep(const Operand& a, const Operand& b,
                               const MultiplyOptions& options = {}) const;

  /// Returns once the daemon has the operands and has accepted the job.
  Job Submit(const Operand& a, const Operand& b, const MultiplyOptions& options = {}) const;

  /// Runs a routine on single matrices, in f32, f64, c64 or c128: the narrowest that holds the
  /// inputs, with integers counting as f64. A triangular or symmetric output has zeros outside its
  /// triangle. Throws kTooLarge unless all of it fits on one device. All but the BLAS's products
  /// throw kNumerical if an input or an output is not finite.
  std::vector<Matrix> Compute(Routine routine, const std::vector<Operand>& inputs,
                              const RoutineOptions& options = {}) const;

  /// `out` has a column-major view of the right type and shape for each output that is computed.
  /// Only the triangle of a triangular or symmetric one is written, less a unit diagonal. After a
  /// failure they are unspecified, except that those which overlap an input are untouched.
  void ComputeInto(const std::vector<MutableView>& out, Routine routine,
                   const std::vector<Operand>& inputs, const RoutineOptions& options = {}) const;

  /// Leaves the outputs with the daemon.
  std::vector<StoredMatrix> ComputeAndKeep(Routine routine, const std::vector<Operand>& inputs,
                                           const RoutineOptions& options = {}) const;

  /// Finds the k best rows of `corpus` for each row of `queries`, exactly. Both are real. Throws
  /// kNumerical if an integer score does not fit in its type.
  Neighbours Nearest(const Operand& queries, const Operand& corpus, int64_t k,
                     const NearestOptions& options = {}) const;

  /// These two make a new row-major matrix in the daemon, and fetch nothing. The indices count from
  /// 0, and may repeat. The matrices have one type, and go one below another.
  StoredMatrix TakeRows(const Operand& matrix, std::span<const int64_t> indices,
                        const RowsOptions& options = {}) const;
  StoredMatrix Concatenate(std::vector<Operand> matrices, const RowsOptions& options = {}) const;

  /// Gives the name to its matrix with `rows` below it, and returns that. If others append at the
  /// same time, no rows are lost. It stays shared if it was. A vector counts as a column.
  StoredMatrix Append(std::string_view name, const Operand& rows) const;

  /// Room for the type, shape and layout of `spec`, in memory that a local daemon reads and writes
  /// in place, through any view of it. Do not change it while a job uses it. Where there is no such
  /// memory to be had, it is an ordinary Matrix, and it becomes one when its connection ends. A
  /// reproducible product copies it, as does a Submit of at most 1 MiB. The elements are not set.
  Matrix Allocate(const ViewSpec& spec) const;

  /// A job of this caller's, from any process.
  Job FindJob(std::string_view id) const;

  /// Unlike FindJob, it does not make the job outlast the client that submitted it.
  JobStatus StatusOfJob(std::string_view id) const;

  /// Oldest first, and server by server.
  Page<JobStatus> ListJobs(const PageRequest& page = {}) const;

  /// Sends a matrix once, for any number of products.
  StoredMatrix Put(const View& view, const PutOptions& options = {}) const;
  StoredMatrix Put(const Matrix& matrix, const PutOptions& options = {}) const {
    return Put(matrix.view(), options);
  }

  /// The matrix that has this name now, or with "OWNER/NAME" one that another caller has shared.
  /// The handle keeps it, whatever becomes of the name.
  StoredMatrix Find(std::string_view name) const;

  /// Fetches it, bit for bit and in its own layout. If a job is to fill it, waits for that job.
  Matrix Get(const StoredMatrix& matrix) const;

  /// Deletes a name; an admin may give "OWNER/NAME". False if there was none.
  bool Delete(std::string_view name) const;

  /// Takes a matrix from the program that holds it, by its MatrixInfo::handle; an admin may take
  /// anyone's. False if there was none.
  bool DeleteHandle(const std::string& id) const;

  /// The named matrices, in the order of their names, and server by server.
  Page<MatrixInfo> ListMatrices(const PageRequest& page = {}) const;

  /// What each caller holds, summed over the servers. Only an admin sees others.
  std::vector<CallerUsage> ListCallers() const;

  /// Of one server that can be reached.
  ServerInfo Info() const;

  /// Whether any server admits new work. Throws at once if none can be reached.
  bool IsServing() const;

  /// Connects, and gives the address of the private daemon, if the client had to start one.
  std::optional<std::string> PrivateAddress() const;

  /// For a progress bar on another thread. Nothing unless a large transfer is under way.
  std::optional<Progress> LatestTransfer() const;

 private:
  friend struct StoredAccess;
  Client(std::in_place_t /*unused*/, std::shared_ptr<Fleet> fleet) : fleet_(std::move(fleet)) {}

  std::shared_ptr<Fleet> fleet_;
};

}  // namespace gemm
