#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "loader/order.h"

namespace nnue {

// The shuffled samples of some chunks, read as one sequence. It runs in rounds, each of which
// takes an equal share of every chunk, so any stretch of it mixes them all with no further shuffle.
struct Block {
  static constexpr uint64_t kRoundSize = 512;

  uint64_t index = 0;
  std::vector<Draw> draws;
  std::vector<std::vector<Sample>> kept;  // for each draw
  size_t started = 0, finished = 0;       // draws
  uint64_t size = 0, read = 0;            // positions

  // Appends the samples that make up positions begin..end of the sequence, one run for each chunk.
  void slice(uint64_t begin, uint64_t end, std::vector<std::span<const Sample>>& runs) const {
    const std::vector<uint64_t> from = taken_before(begin), to = taken_before(end);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (from[i] < to[i]) runs.emplace_back(kept[i].data() + from[i], to[i] - from[i]);
    }
  }

 private:
  // For each chunk, how many of its samples come before `position` in the sequence.
  std::vector<uint64_t> taken_before(uint64_t position) const {
    const uint64_t rounds = size / kRoundSize + 1;
    // No more than size * round / rounds positions come before a round, so this is not too late.
    uint64_t round = position * rounds / size, at = 0;
    std::vector<uint64_t> taken;
    for (const auto& samples : kept) at += taken.emplace_back(samples.size() * round / rounds);
    while (at < position) {
      ++round;
      for (size_t i = 0; i < kept.size(); ++i) {
        const uint64_t more = std::min(kept[i].size() * round / rounds - taken[i], position - at);
        taken[i] += more, at += more;
      }
    }
    return taken;
  }
};

}  // namespace nnue
