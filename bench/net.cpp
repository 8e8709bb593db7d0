// The network route at full size. docs/performance.md has the commands and the results.
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>

#include "transfer/net/net_job.h"
#include "weft/base/error.h"
#include "weft/base/file.h"

namespace weft::net {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double status_mebibytes(const std::string& field) {
  const std::string status = read_file("/proc/self/status");
  return std::stod(status.substr(status.find(field + ":") + field.size() + 1)) / 1024;
}

void print_repairs(const NetRank& self) {
  const LinkRepairs repairs = self.route->repairs(1 - self.rank);
  const Relay::Counts& counts = self.relay->counts();
  fmt::print(
      "rank {}: {} retransmissions, {} reconnections; its relay dropped {}, duplicated {}, reordered {}, corrupted {} "
      "and cut {}\n",
      self.rank, repairs.retransmissions, repairs.reconnections, counts.dropped.load(), counts.duplicated.load(),
      counts.reordered.load(), counts.corrupted.load(), counts.cut.load());
}

void many_messages(NetRank& self, uint64_t count) {
  const auto start = Clock::now();
  const uint64_t bytes = trade_messages(self, count);
  fmt::print("rank {}: {} messages of {:.0f} MB in all arrived once, whole and in order in {:.1f} s\n", self.rank,
             count, bytes / 1e6, seconds_since(start));
  print_repairs(self);
}

/// No multiple of a chunk, so that a misplaced one shows.
size_t pattern_bytes() { return 4099 * sysconf(_SC_PAGESIZE); }

/// The sender maps one pattern over and over, so that only the receiver needs the memory.
std::span<std::byte> large_buffer(int rank, uint64_t bytes) {
  const size_t period = pattern_bytes(), mapped = (bytes / period + 1) * period;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("cannot map {} bytes: {}", mapped, system_reason());
  const std::span buffer(static_cast<std::byte*>(start), bytes);
  if (rank == 1) {
    madvise(start, mapped, MADV_HUGEPAGE);
    std::ranges::fill(buffer, std::byte{0});
    return buffer;
  }
  const int pattern = memfd_create("pattern", 0);
  if (write(pattern, seeded_bytes(0, period).data(), period) != period) fail("no pattern: {}", system_reason());
  for (size_t at = 0; at < mapped; at += period) {
    if (mmap(buffer.data() + at, period, PROT_READ, MAP_SHARED | MAP_FIXED | MAP_POPULATE, pattern, 0) == MAP_FAILED) {
      fail("cannot map the pattern: {}", system_reason());
    }
  }
  return buffer;
}

void large_message(uint16_t port, int rank, const JobOptions& options, uint64_t bytes) {
  const std::span<std::byte> buffer = large_buffer(rank, bytes);
  const double before = status_mebibytes("VmRSS");
  NetRank self({.port = port, .rank = rank}, options);
  const auto start = Clock::now();
  if (rank == 0) self.send(1, 0, buffer);
  if (rank == 1 && self.receive(0, 0, buffer) != bytes) fail("the length is wrong");
  const double seconds = seconds_since(start), extra = status_mebibytes("VmHWM") - before;
  self.route->close();

  const std::vector<std::byte> pattern = seeded_bytes(0, pattern_bytes());
  for (uint64_t at = 0; at < bytes; at += pattern.size()) {
    if (std::memcmp(&buffer[at], pattern.data(), std::min<uint64_t>(pattern.size(), bytes - at)) != 0) {
      fail("the bytes after {} are wrong", at);
    }
  }
  fmt::print("rank {}: {:.1f} GB {} whole in {:.1f} s; peak memory {:.1f} MiB above the buffer, its relay included\n",
             rank, bytes / 1e9, rank == 0 ? "left" : "arrived", seconds, extra);
  print_repairs(self);
  if (extra >= 64) fail("that is too much memory");
}

/// Rank 0 times round trips of 8 bytes while `go_on` holds, and returns their median and 99th percentile.
std::string round_trips(NetRank& self, const std::function<bool(size_t)>& go_on, useconds_t pause) {
  constexpr uint64_t tag = 1;
  std::array<std::byte, 8> ball = {};
  if (self.rank == 1) {
    while (self.receive(0, tag, ball) > 0) self.send(0, tag, ball, true);
    return "null";
  }
  std::vector<double> times;
  do {
    if (pause > 0) usleep(pause);
    const auto start = Clock::now();
    self.send(1, tag, ball, true);
    self.receive(1, tag, ball);
    times.push_back(seconds_since(start));
  } while (go_on(times.size()));
  self.send(1, tag);
  std::ranges::sort(times);
  return fmt::format("[{}, {}]", times[times.size() / 2], times[times.size() * 99 / 100]);
}

/// One end of the link that net_link.py makes. Rank 0 sends.
void measure_link(NetRank& self, uint64_t bytes) {
  const int peer = 1 - self.rank;
  std::vector<std::byte> buffer = seeded_bytes(self.rank, std::min<uint64_t>(bytes, 256 << 20));
  std::vector<Parcel> parcels(bytes / buffer.size());
  const auto start_all = [&] {
    for (Parcel& parcel : parcels) {
      self.rank == 0 ? self.start_send(parcel, peer, 0, buffer) : self.start_receive(parcel, peer, 0, buffer);
    }
  };
  const auto wait_for_all = [&] {
    for (const Parcel& parcel : parcels) self.wait(parcel);
  };
  const std::string idle = round_trips(
      self, [](size_t count) { return count < 5000; }, 0);

  const auto start = Clock::now();
  const double cpu_before = cpu_seconds();
  start_all();
  wait_for_all();
  const double seconds = seconds_since(start), cpu = cpu_seconds() - cpu_before;
  if (buffer != seeded_bytes(0, buffer.size())) fail("the bytes are wrong");

  self.send(peer, 2);
  self.receive(peer, 2);
  start_all();
  const std::string loaded = round_trips(
      self, [&](size_t) { return !parcels.back().done; }, 1000);
  wait_for_all();
  self.route->close();
  fmt::print(R"({{"bits_per_s": {}, "cores": {}, "idle_round_trip_s": {}, "loaded_round_trip_s": {}}})"
             "\n",
             8.0 * parcels.size() * buffer.size() / seconds, cpu / seconds, idle, loaded);
}

int run(int argc, char** argv) {
  JobOptions options;
  RendezvousOptions rendezvous{.port = 29500};
  uint64_t count = 1'000'000, bytes = 10'000'000'000;
  Faults faults{.chance = 0.01};
  const std::map<std::string, Policy> policies = {
      {"latency", Policy::latency}, {"balanced", Policy::balanced}, {"bandwidth", Policy::bandwidth}};

  CLI::App app("The network route at full size");
  app.require_subcommand(1)->fallthrough();
  app.add_option_function<std::string>("--policy", [&](const std::string& name) { options.policy = policies.at(name); })
      ->check(CLI::IsMember(policies));
  CLI::App* messages = app.add_subcommand("messages", "Two ranks trade messages through a bad network");
  CLI::App* large = app.add_subcommand("large", "One large message goes through a bad network");
  CLI::App* link = app.add_subcommand("link", "One end of the link that net_link.py makes");
  messages->add_option("--count", count, "For each direction");
  for (CLI::App* command : {messages, large}) {
    command->add_option("--chance", faults.chance, "Of each kind of fault");
    command->add_option("--seed", faults.seed);
  }
  for (CLI::App* command : {large, link}) command->add_option("--bytes", bytes)->check(CLI::PositiveNumber);
  link->add_option("--host", rendezvous.host, "Rank 0's")->required();
  link->add_option("--rank", rendezvous.rank)->required();
  CLI11_PARSE(app, argc, argv);

  if (*link) {
    NetRank self(rendezvous, options);
    measure_link(self, bytes);
    return 0;
  }
  options.faults = faults;
  // A stalled connection is replaced after a tenth of this.
  options.timeout = std::chrono::seconds(3);
  const ReservedPort port;
  const std::vector<std::string> outcomes =
      *messages ? run_net_job(options, [&](NetRank& self) { many_messages(self, count); })
                : in_processes(2, [&](int rank) { large_message(port.number(), rank, options, bytes); });
  for (size_t rank = 0; rank < outcomes.size(); ++rank) {
    if (!outcomes[rank].empty()) fail("rank {}: {}", rank, outcomes[rank]);
  }
  return 0;
}

}  // namespace
}  // namespace weft::net

int main(int argc, char** argv) try { return weft::net::run(argc, argv); } catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
