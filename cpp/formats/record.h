#pragma once

#include <algorithm>

#include "chess/position.h"
#include "formats/format.h"

namespace nnue {

// Stockfish's converter keeps full-move numbers within 1..32768.
constexpr unsigned wrap_full_move(unsigned number) { return (number - 1) % 32768 + 1; }

// One labelled position. Score and result are the side to move's.
struct Record {
  static constexpr int16_t kNoScore = 32002;
  // No format has a value for a missing result, so this ply marks the record instead.
  static constexpr uint16_t kNoResultPly = 9999;

  // Sets the ply and the mover's result. The position has to be set first.
  void begin_game(unsigned move_number, int result_for_white) {
    full_move = wrap_full_move(std::max(move_number, 1u));
    ply = uint16_t(2 * (full_move - 1) + position.black);
    result = int8_t(position.black ? -result_for_white : result_for_white);
  }
  [[gnu::always_inline]] void set_score_for_white(int16_t value) {
    score = int16_t(std::min(position.black ? -value : value, 32767));
  }
  int16_t score_for_white() const {
    return int16_t(std::min(position.black ? -score : score, 32767));
  }
  // Castling without the right to it becomes a null move.
  [[gnu::always_inline]] void set_move(const Move& played) {
    move = played;
    if (move.type == Move::kCastling && !(position.castling & bit(move.to))) move = {};
  }
  [[gnu::always_inline]] void advance(const Move& played, unsigned kind) {
    full_move += position.black;
    position.play(played, kind);
    ++ply;
    result = int8_t(-result);
  }

  // For Stockfish's formats, which cannot hold it: such castling becomes a null move.
  void drop_chess960_castling() {
    const Bitboard before = position.castling;
    position.keep_classical_castling();
    if (move.type == Move::kCastling && ((before ^ position.castling) & bit(move.to & 63)))
      move = {};
  }

  Position position;
  Move move;
  int16_t score = 0;
  uint16_t ply = 0;
  int8_t result = 0;
  unsigned full_move = 1;
};

}  // namespace nnue
