// Which chunks make up each block of the stream: a pure function of the seed, rank and block.
#pragma once

#include <cmath>
#include <vector>

#include "loader/filter.h"
#include "support/random.h"

namespace nnue {

struct TrainingChunk {
  Chunk chunk;
  size_t file;
};

// Chunks that are gone through together, pass after pass, each pass in a fresh order.
struct Source {
  std::vector<TrainingChunk> chunks;
  double chunks_per_block;
};

struct Draw {
  const TrainingChunk* chunk;
  uint64_t seed;  // for the filters and the shuffle; differs from pass to pass
};

struct Order {
  std::vector<Source> sources;
  uint64_t seed, rank, ranks;

  std::vector<Draw> block(uint64_t index) const {
    std::vector<Draw> draws;
    for (size_t s = 0; s < sources.size(); ++s) {
      const auto& [chunks, rate] = sources[s];
      const auto first = uint64_t(std::ceil(double(index) * rate));
      const auto last = uint64_t(std::ceil(double(index + 1) * rate));
      for (uint64_t own = first; own < last; ++own) {
        const uint64_t n = own * ranks + rank, pass = n / chunks.size();
        const uint64_t place = permute(n % chunks.size(), chunks.size(), mix(seed, s, pass));
        draws.push_back({&chunks[place], mix(seed, s, pass, place)});
      }
    }
    return draws;
  }
};

}  // namespace nnue
