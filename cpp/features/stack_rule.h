// Which layer stack a position uses. features/stacks.py makes the table.
#pragma once

#include <array>

#include "features/sample.h"

namespace nnue {

constexpr unsigned kMostStacks = 256;

struct StackRule {
  static constexpr unsigned kKeysForEachCount = 4 * 3 * 2;

  // All that a rule may ask, as one number with the digits pieces, queens, layout and many.
  static unsigned key(const Sample& sample) {
    constexpr Bitboard kQueenside = 0x0F0F0F0F0F0F0F0F;
    const Bitboard own = sample.boards[0], pawns = sample.pawns();
    const Bitboard officers = sample.occupied() & ~pawns & ~sample.kings();
    const unsigned queens =
        2 * unsigned((sample.queens() & own) != 0) + unsigned((sample.queens() & ~own) != 0);
    const unsigned empty_halves =
        unsigned(!(pawns & kQueenside)) + unsigned(!(pawns & ~kQueenside));
    const unsigned many = (count(officers & own) | count(officers & ~own)) > 1;
    return kKeysForEachCount * count(sample.occupied()) + 6 * queens + 2 * empty_halves + many;
  }

  unsigned stacks;
  std::array<uint8_t, 33 * kKeysForEachCount> stack_of_key;
};

}  // namespace nnue
