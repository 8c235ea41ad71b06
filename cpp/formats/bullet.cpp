#include "formats/bullet.h"

#include "formats/marlin.h"

namespace nnue::bullet {

void write(std::string& out, const Record& record) {
  const Position& p = record.position;
  const auto flipped = [&](Bitboard b) { return p.black ? __builtin_bswap64(b) : b; };
  const Position seen{flipped(p.us), flipped(p.them), flipped(p.k0), flipped(p.k1), flipped(p.k2)};
  marlin::write_board(out, seen);
  append(out, record.score);
  append(out, uint8_t(record.result + 1));
  append(out, uint8_t(lowest(seen.kings() & seen.us)));
  append(out, uint8_t(lowest(seen.kings() & seen.them) ^ 56));
  out.append(3, '\0');
}

}  // namespace nnue::bullet
