// The counts behind `nnue data info`.
#pragma once

#include <vector>

#include "formats/data_file.h"
#include "loader/criteria.h"

namespace nnue {

struct Statistics {
  static constexpr int kCurveReach = 4096;
  using Counts = std::vector<uint32_t>;

  Counts pieces = Counts(33), results = Counts(3), moves = Counts(4);  // by Move::Type
  Counts plies = Counts(1 << 16);   // all zero for a format without them
  Counts scores = Counts(1 << 16);  // from -32768
  // Quiet positions with a real score, by that score from -kCurveReach, and then by result.
  Counts outcomes = Counts(3 * (2 * kCurveReach + 1));
  uint64_t games = 0;
  // What each filter would drop if it were the only one.
  double placeholders = 0, tactical = 0, unlikely_results = 0, balanced = 0;
  Label first, last;
};

// Throws Malformed.
Statistics chunk_statistics(Format format, Bytes payload, int least_imbalance);

}  // namespace nnue
