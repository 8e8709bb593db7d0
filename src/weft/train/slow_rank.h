// Every rank's step takes as long as the slowest's, so a slow one shows only in how little of that time it waits.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft {

class SlowRankFinder {
 public:
  /// `hosts` are the ranks' host names. Each `stage_size` neighbours are one pipeline rank, and so have like work.
  SlowRankFinder(std::vector<std::string> hosts, int64_t stage_size);

  /// Takes how long each rank has worked in a mean step since the last call, without its waits. Returns a line to show
  /// when a rank has been slow twice in a row, and when it no longer is. Otherwise "".
  std::string judge(std::span<const double> work_s);

 private:
  static constexpr int nobody = -1;

  /// The median of the others of its stage, or of all others if it has the stage to itself.
  double usual_for(int rank, std::span<const double> work_s) const;

  std::vector<std::string> hosts_;
  int64_t stage_size_;
  int suspect_ = nobody;
  int named_ = nobody;
};

}  // namespace weft
