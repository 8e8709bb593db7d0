// The little of MPI that Weft uses. src/mpi/module.cpp implements it in a module of its own, which is loaded only when
// a job needs it, so that one build runs on machines without MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace weft {

/// Failures are std::runtime_error.
class MpiLibrary {
 public:
  using Request = uint64_t;
  static constexpr int any_rank = -1;

  struct Status {
    int source;
    int bytes;
  };

  virtual ~MpiLibrary() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int largest_tag() const = 0;
  /// Whether calls may come from more than one thread.
  virtual bool allows_threads() const = 0;

  virtual void all_gather(const void* own, int bytes, void* all) = 0;
  virtual Request send(int peer, int tag, const void* data, int bytes) = 0;
  virtual Request receive(int peer, int tag, void* data, int bytes) = 0;
  /// A request that is done is gone.
  virtual std::optional<Status> test(Request request) = 0;
  virtual void cancel(Request request) = 0;
  /// All ranks call it, unless they fail. It leaves MPI running if the program had started it.
  virtual void finish() = 0;
};

/// The module's one entry. The number changes with this interface.
inline constexpr const char* mpi_module_entry = "weft_start_mpi_1";

/// Loads the module and starts MPI. Refuses if either is missing.
std::shared_ptr<MpiLibrary> start_mpi();

}  // namespace weft
