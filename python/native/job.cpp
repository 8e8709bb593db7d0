#include "job.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "weft/transfer/engine.h"
#include "weft/transfer/join.h"

namespace weft {

PythonJob::PythonJob(const Launch& launch, const TransferOptions& options)
    : process_(getpid()),
      main_thread_(pybind11::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>()) {
  without_gil([&] {
    ends_ =
        std::make_unique<Ends>(join_launch(launch, options, [this, rank = launch.rank] { run_signal_handlers(rank); }));
  });
}

PythonJob::~PythonJob() {
  leave(false);
  if (getpid() == process_) return;
  // A forked child has a copy of the job without its threads, and must not touch it.
  struct Inherited {
    std::unique_ptr<Ends> ends;
    std::vector<Transfer> unfinished;
  };
  [[maybe_unused]] const auto* kept = new (std::nothrow) Inherited{std::move(ends_), std::move(unfinished_)};
}

void PythonJob::run_signal_handlers(int rank) {
  if (PyThread_get_thread_ident() != main_thread_) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return;
  interruption_ = std::make_exception_ptr(pybind11::error_already_set());
  fail("rank {} was interrupted", rank);
}

void PythonJob::without_gil(const std::function<void()>& work) {
  if (getpid() != process_) fail("this Comm belongs to the process that made it; make one in each process");
  if (in_use_) fail("another thread is inside this Comm; use isend and irecv to have several transfers under way");
  in_use_ = true;
  std::exception_ptr error;
  {
    const pybind11::gil_scoped_release released;
    try {
      work();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  in_use_ = false;
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  if (error) std::rethrow_exception(error);
}

void PythonJob::use(const std::function<void(Communicator&)>& work) {
  without_gil([&] { work(ends_->communicator); });
}

PythonJob::Transfer PythonJob::start(std::vector<BorrowedArray> arrays,
                                     const std::function<Request(Communicator&, Group&)>& begin) {
  // Nobody will wait for those that Python has let go of.
  for (size_t index = unfinished_.size(); index-- > 0;) {
    if (index < unfinished_.size() && unfinished_[index].use_count() == 1) finish(Transfer(unfinished_[index]), false);
  }
  auto transfer = std::make_shared<PythonTransfer>();
  transfer->arrays = std::move(arrays);
  without_gil([&] { transfer->request.emplace(begin(ends_->communicator, ends_->all)); });
  unfinished_.push_back(transfer);
  return transfer;
}

bool PythonJob::finish(const Transfer& transfer, bool wait) {
  bool done = false;
  without_gil([&] {
    std::optional<Request>& request = transfer->request;
    done = !request || wait || request->done();
    if (!done || !request) return;
    transfer->received_bytes = request->wait();
    request.reset();
  });
  if (!done) return false;
  std::erase(unfinished_, transfer);
  transfer->arrays.clear();
  return true;
}

void PythonJob::close() {
  if (left_) return;
  use([](Communicator& communicator) { communicator.close(); });
  left_ = true;
  while (!unfinished_.empty()) finish(Transfer(unfinished_.back()), true);
}

void PythonJob::leave(bool failed) {
  if (left_ || in_use_ || getpid() != process_) return;
  const auto is_done = [](const Transfer& transfer) { return !transfer->request || transfer->request->done(); };
  try {
    if (!failed && std::ranges::all_of(unfinished_, is_done)) return close();
  } catch (const std::exception&) {
    // Whoever wants to know calls `close`.
  }
  left_ = true;
  ends_->communicator.engine().abandon();
}

}  // namespace weft
