#include <pybind11/stl.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "bindings.h"
#include "job.h"
#include "weft/transfer/link_json.h"

namespace weft {
namespace {

namespace py = pybind11;
using Use = BorrowedArray::Use;
using Started = PythonJob::Transfer;

/// Registered memory, which keeps its job.
struct JobMemory {
  std::shared_ptr<PythonJob> job;
  Memory memory;
  size_t bytes;
  /// A forked child shares the pages, so only their maker may free them.
  pid_t maker = getpid();

  ~JobMemory() {
    if (getpid() != maker) static_cast<void>(memory.release());
  }
};

/// The launcher's job, unless the arguments describe another.
Launch describe_job(std::optional<int> rank, std::optional<int> size, const std::string& host, uint16_t port,
                    bool address_given) {
  const std::optional<Launch> found = address_given && rank ? std::nullopt : find_launch();
  const bool is_found = found && (!rank || (found->rank == rank && found->size == size));
  if (is_found && !address_given) return *found;
  Launch launch = is_found ? *found : Launch{.launcher = "Python", .rank = rank.value_or(0), .size = size.value_or(1)};
  launch.has_mpi = false;
  launch.host = host;
  launch.port = port;
  return launch;
}

std::shared_ptr<PythonJob> join_from_python(std::optional<int> rank, std::optional<int> size, const std::string& host,
                                            uint16_t port, bool address_given, const std::string& transport,
                                            double timeout_s) {
  TransferOptions options{.timeout = std::chrono::milliseconds(std::llround(timeout_s * 1000))};
  for (const Route route : {Route::shm, Route::mpi, Route::net}) {
    if (transport == to_string(route)) options.route = route;
  }
  if (!options.route && transport != "auto") refuse("transport: cannot be '{}'; give auto, shm, mpi or net", transport);
  return std::make_shared<PythonJob>(describe_job(rank, size, host, port, address_given), options);
}

void check_message(const PythonJob& job, int64_t peer, int64_t tag) {
  if (peer == job.rank() || peer < 0 || peer >= job.size()) {
    refuse("peer: cannot be {} on rank {} of {}; name another rank", peer, job.rank(), job.size());
  }
  if (tag < 0 || tag > UINT32_MAX) refuse("tag: cannot be {}; give a number from 0 to {}", tag, UINT32_MAX);
}

Started start_send(PythonJob& job, py::handle object, int64_t peer, int64_t tag) {
  check_message(job, peer, tag);
  const BorrowedArray array(object, Use::read, "send: array");
  return job.start({array}, [&](Communicator& own, Group&) { return own.send(peer, tag, array.bytes()); });
}

Started start_receive(PythonJob& job, py::handle object, int64_t peer, int64_t tag) {
  check_message(job, peer, tag);
  const BorrowedArray array(object, Use::write, "recv: array");
  return job.start({array}, [&](Communicator& own, Group&) { return own.receive(peer, tag, array.bytes()); });
}

Started start_all_reduce(PythonJob& job, py::handle object) {
  const BorrowedArray array(object, Use::write, "all_reduce: array");
  const DType type = array.summed_type();
  const std::span<std::byte> bytes = array.bytes();
  return job.start({array}, [&](Communicator&, Group& all) {
    return all.all_reduce(bytes.data(), bytes.data(), bytes.size() / byte_size(type), type);
  });
}

Started start_broadcast(PythonJob& job, py::handle object, int64_t root) {
  if (root < 0 || root >= job.size()) refuse("root: cannot be {}; give a rank below {}", root, job.size());
  const BorrowedArray array(object, root == job.rank() ? Use::read : Use::write, "broadcast: array");
  const std::span<std::byte> bytes = array.bytes();
  return job.start({array}, [&](Communicator&, Group& all) {
    return all.broadcast(bytes.data(), bytes.size(), root, array.nearest_type());
  });
}

/// The two sides of a collective, each made of parts of one size.
struct CollectiveSides {
  CollectiveSides(const std::string& name, py::handle from, size_t from_parts, py::handle to, size_t to_parts)
      : source(from, Use::read, name + ": array"),
        destination(to, Use::write, name + ": out"),
        part_bytes(source.bytes().size() / from_parts) {
    const std::span<std::byte> in = source.bytes(), out = destination.bytes();
    if (source.type() != destination.type()) {
      refuse("{}: array holds {}, but out {}; give both the same type", name, source.type(), destination.type());
    }
    if (source.elements() % from_parts != 0) {
      refuse("{}: array's {} elements do not make {} equal parts; pad it", name, source.elements(), from_parts);
    }
    if (const size_t wanted = source.elements() / from_parts * to_parts; destination.elements() != wanted) {
      refuse("{}: out has {} elements; give it {}", name, destination.elements(), wanted);
    }
    if (in.data() < out.data() + out.size() && out.data() < in.data() + in.size()) {
      refuse("{}: array and out overlap; give out memory of its own", name);
    }
  }

  BorrowedArray source;
  BorrowedArray destination;
  size_t part_bytes;
};

Started start_all_gather(PythonJob& job, py::handle from, py::handle to) {
  const CollectiveSides sides("all_gather", from, 1, to, job.size());
  return job.start({sides.source, sides.destination}, [&](Communicator&, Group& all) {
    return all.all_gather(sides.source.bytes().data(), sides.destination.bytes().data(), sides.part_bytes,
                          sides.source.nearest_type());
  });
}

Started start_reduce_scatter(PythonJob& job, py::handle from, py::handle to) {
  const CollectiveSides sides("reduce_scatter", from, job.size(), to, 1);
  sides.destination.summed_type();
  const DType type = sides.source.summed_type();
  return job.start({sides.source, sides.destination}, [&](Communicator&, Group& all) {
    return all.reduce_scatter(sides.source.bytes().data(), sides.destination.bytes().data(),
                              sides.destination.elements(), type);
  });
}

Started start_all_to_all(PythonJob& job, py::handle from, py::handle to) {
  const CollectiveSides sides("all_to_all", from, job.size(), to, job.size());
  std::vector<std::span<const std::byte>> sends;
  std::vector<std::span<std::byte>> rooms;
  for (int rank = 0; rank < job.size(); ++rank) {
    sends.emplace_back(sides.source.bytes().subspan(rank * sides.part_bytes, sides.part_bytes));
    rooms.push_back(sides.destination.bytes().subspan(rank * sides.part_bytes, sides.part_bytes));
  }
  return job.start({sides.source, sides.destination}, [&](Communicator&, Group& all) {
    return all.all_to_all(sends, rooms, sides.source.nearest_type());
  });
}

std::unique_ptr<JobMemory> allocate_in_job(const std::shared_ptr<PythonJob>& job, size_t bytes) {
  std::unique_ptr<JobMemory> memory(new JobMemory{job, {}, bytes});
  job->use([&](Communicator& own) { memory->memory = own.allocate(bytes); });
  return memory;
}

std::string links_text(PythonJob& job) {
  std::string text;
  job.use([&](Communicator& own) { text = dump_json(own_links(own)); });
  return text;
}

}  // namespace

void bind_transfers(py::module_& module) {
  py::class_<JobMemory>(module, "Memory", py::buffer_protocol()).def_buffer([](JobMemory& own) {
    return py::buffer_info(reinterpret_cast<uint8_t*>(own.memory.get()), static_cast<py::ssize_t>(own.bytes));
  });
  py::class_<PythonTransfer, Started>(module, "Transfer")
      .def_readonly("received_bytes", &PythonTransfer::received_bytes);
  py::class_<PythonJob, std::shared_ptr<PythonJob>>(module, "Job")
      .def(py::init(&join_from_python))
      .def("rank", &PythonJob::rank)
      .def("size", &PythonJob::size)
      .def("send", &start_send)
      .def("receive", &start_receive)
      .def("all_reduce", &start_all_reduce)
      .def("broadcast", &start_broadcast)
      .def("all_gather", &start_all_gather)
      .def("reduce_scatter", &start_reduce_scatter)
      .def("all_to_all", &start_all_to_all)
      .def("barrier", [](PythonJob& job) { job.use([](Communicator& own) { own.barrier(); }); })
      .def("finish", &PythonJob::finish)
      .def("allocate", &allocate_in_job)
      .def("links", &links_text)
      .def("close", &PythonJob::close)
      .def("leave", &PythonJob::leave);
}

}  // namespace weft
