// Squares run a1 = 0, h1 = 7, a8 = 56.
#pragma once

#include <bit>
#include <cstdint>

#ifdef __BMI2__
#include <immintrin.h>
#endif

namespace nnue {

using Bitboard = uint64_t;

// The codes fit three bits and none is zero, so three bitboards hold every piece's kind.
enum Kind : unsigned { kNone, kPawn, kKnight, kBishop, kRook, kQueen, kKing };

constexpr Bitboard kFileA = 0x0101010101010101;
constexpr Bitboard kFileH = kFileA << 7;
constexpr Bitboard kBackRanks = 0xFF000000000000FF;

constexpr Bitboard bit(unsigned square) { return Bitboard(1) << square; }
constexpr unsigned count(Bitboard b) { return unsigned(std::popcount(b)); }
constexpr unsigned lowest(Bitboard b) { return unsigned(std::countr_zero(b)); }
constexpr Bitboard home_rank(bool black) { return Bitboard(0xFF) << (black ? 56 : 0); }
constexpr Bitboard beside(Bitboard b) { return (b & ~kFileH) << 1 | (b & ~kFileA) >> 1; }

#if defined(__AVX512F__)
constexpr bool kFastPext = true;
#elif defined(__BMI2__)
// AMD runs pext and pdep in microcode before Zen 3.
inline const bool kFastPext =
    (__builtin_cpu_init(), !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h"));
#endif

// The n-th lowest square of `b` as a bitboard, or nothing if `b` has too few.
inline Bitboard nth_bit(Bitboard b, unsigned n) {
#ifdef __BMI2__
  if (kFastPext) return _pdep_u64(bit(n), b);
#endif
  for (; n; --n) b &= b - 1;
  return b & -b;
}

}  // namespace nnue
