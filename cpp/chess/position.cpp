#include "chess/position.h"

#include "support/error.h"

namespace nnue {

void require_sound(const Position& position) {
  if (count(position.occupied()) > 32) throw Malformed("a position has more than 32 pieces");
  if (!position.has_both_kings()) throw Malformed("a position does not have one king a side");
}

}  // namespace nnue
