// Vectors of the build's own width. Sums run in one order and are never fused, so every build
// gives the same bits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace nnue {

#if defined(__AVX512F__)
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes), may_alias));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes), may_alias));
using Words = uint32_t __attribute__((vector_size(kVectorBytes), may_alias));
using HalfBytes = uint8_t __attribute__((vector_size(kVectorBytes / 2)));
constexpr size_t kFloats = kVectorBytes / sizeof(float);
constexpr size_t kShorts = kVectorBytes / sizeof(int16_t);

// Calls body(0) to body(kCount - 1). A loop that only clears or copies would become a string
// instruction, which is slow to start and keeps its vectors out of registers.
template <size_t kCount, class Body>
[[gnu::always_inline]] inline void unrolled(Body&& body) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>)
      __attribute__((always_inline)) { (body(kIndex), ...); }(std::make_index_sequence<kCount>());
}

// bfloat16: the high half of a float.
inline uint16_t to_bfloat(float x) { return uint16_t((std::bit_cast<uint32_t>(x) + 0x8000) >> 16); }
inline float from_bfloat(uint16_t x) { return std::bit_cast<float>(uint32_t(x) << 16); }

}  // namespace nnue
