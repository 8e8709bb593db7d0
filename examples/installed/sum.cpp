#include <weft/transfer/transfer.h>

#include <cstdio>

int main() {
  weft::Communicator job = weft::Communicator::join();
  float sum = static_cast<float>(job.rank() + 1);
  weft::Group(job).all_reduce(&sum, &sum, 1).wait();
  std::printf("rank %d: %g\n", job.rank(), sum);
}
