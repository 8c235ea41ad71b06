// Legal moves, and what captures win. They serve quick play, and are no search.
#pragma once

#include <optional>

#include "chess/position.h"

namespace nnue {

struct MoveList {
  MoveList() {}  // the moves stay unset
  union {
    Move moves[1024];  // any 32 pieces have fewer
  };
  unsigned size = 0;
};

// The moves that are legal unless they leave the king attacked.
MoveList pseudo_legal_moves(const Position& position);

// Nothing if the move leaves the mover's king attacked.
std::optional<Position> after_move(const Position& position, const Move& move);

// In pawns: what the move takes, and what a promotion adds.
int material_gain(const Position& position, const Move& move);

// The most that the side to move wins by one capture and any recapture, or 0. Pins are disregarded.
int best_exchange(const Position& position);

}  // namespace nnue
