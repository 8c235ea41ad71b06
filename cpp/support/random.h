// Random numbers that are the same on every platform, unlike the distributions of <random>.
#pragma once

#include <bit>
#include <cstdint>

namespace nnue {

// Hashes any number of integers to 64 bits, with the SplitMix64 finaliser.
template <class... Rest>
constexpr uint64_t mix(uint64_t x, Rest... rest) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  x ^= x >> 31;
  if constexpr (sizeof...(rest) > 0) x = mix(x ^ mix(uint64_t(rest)...) * 3);
  return x;
}

// The high half of a 64-bit linear congruential generator: one multiplication a draw.
class Random {
 public:
  explicit Random(uint64_t key) : state_(mix(key)) {}
  uint32_t next() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return uint32_t(state_ >> 32);
  }
  uint32_t below(uint32_t n) { return uint32_t(uint64_t(next()) * n >> 32); }

 private:
  uint64_t state_;
};

// Element `i` of a keyed permutation of 0..n-1, in constant memory: a Feistel network on the
// next even power of two, applied until the value is in range.
inline uint64_t permute(uint64_t i, uint64_t n, uint64_t key) {
  const int half = int(std::bit_width(n) + 1) / 2;
  const uint64_t mask = (uint64_t(1) << half) - 1;
  do {
    for (int round = 0; round < 6; ++round) {
      const uint64_t low = i & mask;
      i = low << half | ((i >> half ^ mix(key, round, low)) & mask);
    }
  } while (i >= n);
  return i;
}

}  // namespace nnue
