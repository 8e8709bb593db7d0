// The only file that sees MPI's header. See weft/transfer/mpi/library.h.
#include <mpi.h>

#include <array>
#include <stdexcept>
#include <string>

#include "weft/transfer/mpi/library.h"

namespace weft {
namespace {

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error("MPI failed: " + std::string(text.data(), length));
}

/// A request is a pointer in some libraries, and an integer in others.
union AnyRequest {
  MpiLibrary::Request ours;
  MPI_Request theirs;
};

class SystemMpi final : public MpiLibrary {
 public:
  SystemMpi() {
    check(MPI_Initialized(&was_running_));
    if (was_running_ == 0) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading_));
    check(MPI_Query_thread(&threading_));
    check(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    check(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(world_, &rank_));
    check(MPI_Comm_size(world_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  int largest_tag() const override {
    constexpr int guaranteed = 32767;
    int* limit = nullptr;
    int known = 0;
    check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &limit, &known));
    return known != 0 ? *limit : guaranteed;
  }

  // A program that uses MPI itself may call it while the engine's thread does.
  bool allows_threads() const override {
    return threading_ >= (was_running_ != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED);
  }

  void all_gather(const void* own, int bytes, void* all) override {
    check(MPI_Allgather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, world_));
  }

  Request send(int peer, int tag, const void* data, int bytes) override {
    AnyRequest request{};
    check(MPI_Isend(data, bytes, MPI_BYTE, peer, tag, world_, &request.theirs));
    return request.ours;
  }

  Request receive(int peer, int tag, void* data, int bytes) override {
    AnyRequest request{};
    check(MPI_Irecv(data, bytes, MPI_BYTE, peer == any_rank ? MPI_ANY_SOURCE : peer, tag, world_, &request.theirs));
    return request.ours;
  }

  std::optional<Status> test(Request request) override {
    AnyRequest any{request};
    MPI_Status status{};
    int done = 0;
    check(MPI_Test(&any.theirs, &done, &status));
    if (done == 0) return std::nullopt;
    int bytes = 0;
    check(MPI_Get_count(&status, MPI_BYTE, &bytes));
    return Status{status.MPI_SOURCE, bytes};
  }

  void cancel(Request request) override {
    AnyRequest any{request};
    check(MPI_Cancel(&any.theirs));
    check(MPI_Wait(&any.theirs, MPI_STATUS_IGNORE));
  }

  void finish() override {
    check(MPI_Comm_free(&world_));
    if (was_running_ == 0) check(MPI_Finalize());
  }

 private:
  int was_running_ = 0;
  int threading_ = 0;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace
}  // namespace weft

extern "C" weft::MpiLibrary* weft_start_mpi_1() { return new weft::SystemMpi(); }
