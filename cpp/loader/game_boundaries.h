// Decides whether two consecutive records belong to one game. No format but viriformat marks
// games, and filtering leaves gaps in them. A missed boundary only merges two games, while a
// spurious one can put parts of a game into both splits, so every test here errs towards merging.
#pragma once

#include "loader/criteria.h"

namespace nnue {

// One color's pieces and pawns, mirrored so that its pawns move towards rank 8.
struct ColorBoards {
  Bitboard pieces, pawns;
};

[[gnu::always_inline]] inline ColorBoards get_color_boards(const Position& p, bool is_black) {
  const Bitboard pieces = p.side(is_black), pawns = pieces & p.pawns();
  if (!is_black) return {pieces, pawns};
  return {__builtin_bswap64(pieces), __builtin_bswap64(pawns)};
}

// Checks what no move can undo: pieces are never added, and pawns never move backwards.
inline bool is_reachable(ColorBoards before, ColorBoards after) {
  if (count(after.pieces) > count(before.pieces)) return false;
  if (after.pawns & ~before.pawns & 0xFF00) return false;
  for (Bitboard ranks = 0xFFFFFF; ranks >> 56 == 0; ranks = ranks << 8 | 0xFF) {
    if (count(after.pawns & ranks) > count(before.pawns & ranks)) return false;
  }
  return true;
}

// Tries both color assignments, since bulletformat stores the side to move as White.
[[gnu::always_inline]] inline bool is_reachable(const Position& before, const Position& after) {
  if (count(after.occupied()) > count(before.occupied())) return false;
  const ColorBoards white = get_color_boards(before, false), black = get_color_boards(before, true);
  const ColorBoards first = get_color_boards(after, false), second = get_color_boards(after, true);
  return (is_reachable(white, first) && is_reachable(black, second)) ||
         (is_reachable(white, second) && is_reachable(black, first));
}

// Text without moves has no search-tree samples: there, their ply only marks a missing result.
[[gnu::always_inline]] inline bool is_outside_games(const Record& r, Format format) {
  return is_tree_sample(r) && (has_moves(format) || !traits(format).text);
}

// Whether the stem `next` continues the game of `previous`. With `legacy_rule`, as in version
// 0.4.0, only plies and results connect records, and only in formats that store games in pieces.
[[gnu::always_inline]] inline bool continues_game(const Record& previous, const Record& next,
                                                  Format format, bool legacy_rule) {
  const Bitboard before = previous.position.occupied(), after = next.position.occupied();
  const int ply_gap = next.ply - previous.ply;
  // Castling changes the occupancy of four squares.
  const bool labels_agree = same_game({previous.ply, previous.result}, {next.ply, next.result}) &&
                            count(after) <= count(before) &&
                            int(count(before ^ after)) <= 4 * ply_gap;
  if (legacy_rule) return labels_agree && stores_games_in_pieces(format);
  if (labels_agree) return true;
  // With a constant or missing move number, the ply still alternates with the side to move.
  const bool plies_allow = next.ply / 2 >= previous.ply / 2 && !is_outside_games(next, format);
  return plies_allow && is_reachable(previous.position, next.position);
}

}  // namespace nnue
