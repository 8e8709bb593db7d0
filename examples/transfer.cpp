// Weft's transfer library on its own: mpirun -n 2 build/example_transfer
#include <weft/transfer/transfer.h>

#include <algorithm>
#include <cstdio>

int main() try {
  weft::Communicator job = weft::Communicator::join();
  const int next = (job.rank() + 1) % job.size();
  const int previous = (job.rank() + job.size() - 1) % job.size();
  if (job.size() < 2) weft::fail("start at least two ranks, with mpirun or torchrun");

  // Ranks of one host read registered memory in place.
  constexpr int64_t count = 1 << 20;
  const weft::Memory memory = job.allocate(count * sizeof(float));
  const std::span gradient(reinterpret_cast<float*>(memory.get()), count);
  std::ranges::fill(gradient, static_cast<float>(job.rank() + 1));

  // A sum over all ranks, and meanwhile a message around the ring.
  weft::Group all(job);
  weft::Request sum = all.all_reduce(gradient.data(), gradient.data(), count);
  const int own = job.rank();
  int neighbour = -1;
  weft::Request greeting = job.send(next, /*tag=*/7, std::as_bytes(std::span(&own, 1)));
  job.receive(previous, 7, std::as_writable_bytes(std::span(&neighbour, 1))).wait();
  greeting.wait();
  sum.wait();

  // Two pages go straight into the next rank's cache, which only hears of it afterwards.
  std::vector<float> cache(4096);
  weft::Window window(job, std::as_writable_bytes(std::span(cache)));
  const std::span page = std::as_writable_bytes(gradient.first(1024));
  const weft::Stretch pages[] = {{page, 0}, {page, 3 * page.size()}};
  window.write(next, pages, /*notification=*/42).wait();
  const weft::Notification news = window.await_notification();

  std::printf("rank %d: sum %g, greeted by %d, notified of %d, cached %g\n", own, gradient.back(), neighbour,
              static_cast<int>(news.value), cache.back());
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
