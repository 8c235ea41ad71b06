// Feature sets whose rows stand for two pieces: threats and pawn pairs. They have no king buckets,
// and a batch carries them as lists of rows.
#pragma once

#include <string_view>
#include <vector>

#include "features/sample.h"

namespace nnue {

// A position as these sets read it. Side 0 is the mover.
struct Board {
  static constexpr unsigned kEnemy = 8;

  Board(const Sample& sample, bool king_on_queenside);
  // square ^ this has the side moving upward, with its king on the wanted wing.
  static unsigned flip_of(const Sample& sample, unsigned side, bool king_on_queenside) {
    const unsigned king = lowest(sample.kings() & (side ? ~sample.boards[0] : sample.boards[0]));
    return 56 * (sample.black ^ side) ^ 7 * ((king >> 2 & 1) == king_on_queenside);
  }
  // A Kind, plus kEnemy for the other side's pieces, as `side` sees it.
  unsigned piece(unsigned side, unsigned square) const { return codes[square] ^ kEnemy * side; }

  Position position;
  unsigned flip[2];
  uint8_t codes[64];
};

class ListedSet {
 public:
  explicit ListedSet(unsigned most_rows) : most(most_rows) {}
  virtual ~ListedSet() = default;

  // Writes `base` plus each active row, for each side, and returns how many that is: the sides
  // have equally many. One more entry may be overwritten.
  virtual unsigned write(const Board& board, int32_t base, int32_t* const out[2]) const = 0;

  // The row that two pieces activate unless a third blocks them, or -1. They are as a perspective
  // sees them. A device finds the rows with a table of this.
  virtual int32_t pair_row(unsigned first, unsigned from, unsigned second, unsigned to) const = 0;

  // For each row, the row of the same feature when the files are reversed.
  virtual std::vector<int32_t> mirrored_rows() const = 0;

  unsigned most;              // active rows of a perspective, with any 32 pieces
  std::vector<uint8_t> live;  // for each row, whether a position can activate it
};

// The orientation changes only which rows are live.
const ListedSet& listed_set(std::string_view name, bool king_on_queenside);

}  // namespace nnue
