// Games in the encoding of an output file. They can be put in any order without decoding them
// again, because a .binpack's chunk headers are left for the last step.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "features/sample.h"
#include "formats/data_file.h"
#include "loader/criteria.h"

namespace nnue {

struct Packed {
  std::string bytes;
  std::vector<uint64_t> ends;  // of each game
  uint64_t positions = 0;
  Label first, last;  // of the source, for games that cross from chunk to chunk
};

// What happens to a chunk's records on their way. A span has an entry for each record, or none.
struct Changes {
  std::span<const uint8_t> kept;
  std::span<const int16_t> scores;
  bool mark = false;   // those that are not kept stay, without a score
  bool apart = false;  // each position counts as a game
};

// Throws Malformed.
Packed pack_chunk(Format source, Bytes payload, Format target, const Changes& changes);

// The moves have to be legal, and in Chess960 castling is the king moving onto its rook. Each score
// is that of the position before its move. Positions without a score are left out at both ends.
// Throws Malformed.
Packed pack_game(Format target, std::string_view fen, std::span<const std::string> moves,
                 std::span<const int16_t> scores, int result_for_white);

// As search-tree samples, each a game of its own.
Packed pack_samples(Format target, std::span<const Sample> samples);

// The bytes of the games that `order` names.
std::vector<uint8_t> gather(Bytes bytes, std::span<const int64_t> ends,
                            std::span<const int64_t> order);

}  // namespace nnue
