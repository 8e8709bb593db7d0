// `fuzzer` lists the targets. `fuzzer TARGET CORPUS [FLAG...]` seeds the folder and fuzzes; a file there is run once.
#include <algorithm>
#include <cstdio>

#include "fuzz/targets.h"
#include "weft/base/error.h"

namespace {

weft::FuzzTarget chosen;

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<weft::FuzzTarget> targets = weft::fuzz_targets();
  const auto found = std::ranges::find(targets, *argc < 3 ? "" : (*argv)[1], &weft::FuzzTarget::name);
  if (found == targets.end()) {
    for (const weft::FuzzTarget& target : targets) std::puts(target.name.c_str());
    std::exit(*argc == 1 ? 0 : 2);
  }
  chosen = *found;
  if (const weft::fs::path corpus = (*argv)[2]; weft::fs::is_directory(corpus)) {
    int count = 0;
    for (const std::string& seed : chosen.seeds())
      weft::File::create(corpus / fmt::format("seed-{}", ++count)).write(seed);
  }
  (*argv)[1] = (*argv)[0];
  ++*argv;
  --*argc;
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, most);
  return weft::mutated({data, data + size}, random).copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen.run({reinterpret_cast<const char*>(data), size});
  } catch (const weft::InputError&) {
    // A refusal is a right answer.
  }
  return 0;
}
