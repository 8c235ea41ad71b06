#include "formats/marlin.h"

#include "formats/nibbles.h"

namespace nnue::marlin {
namespace {

constexpr unsigned kCastlingRook = 6, kNoEnPassant = 64;

}  // namespace

Record read(const uint8_t* bytes, size_t offset) {
  Record r;
  Position& p = r.position;
  p = read_marlin_board(bytes, bytes[24] >> 7, offset);
  const unsigned en_passant = bytes[24] & 127;
  if (en_passant > kNoEnPassant) {
    throw Malformed("a position has an impossible en passant square", offset);
  }
  p.offer_en_passant(en_passant);
  p.rule50 = bytes[25];
  r.begin_game(load<uint16_t>(bytes + 26), read_marlin_result(bytes[30], offset));
  r.set_score_for_white(load<int16_t>(bytes + 28));
  return r;
}

void write_board(std::string& out, const Position& p) {
  append(out, p.occupied());
  append_nibbles(out, p.occupied(), [&](unsigned square) {
    const unsigned piece = p.castling & bit(square) ? kCastlingRook : p.kind_at(square) - kPawn;
    return p.side(true) & bit(square) ? piece + 8 : piece;
  });
}

void write(std::string& out, const Record& record) {
  const Position& p = record.position;
  write_board(out, p);
  append(out,
         uint8_t(unsigned(p.black) << 7 | (p.en_passant ? lowest(p.en_passant) : kNoEnPassant)));
  append(out, p.rule50);
  append(out, uint16_t(record.ply / 2 + 1));  // readers take the ply from the move number
  append(out, record.score_for_white());
  append(out, uint8_t(1 + (p.black ? -record.result : record.result)));
  append(out, uint8_t(0));
}

}  // namespace nnue::marlin
