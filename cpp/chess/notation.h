// FEN and coordinate moves. The parsers throw Malformed.
#pragma once

#include <string>
#include <string_view>

#include "chess/position.h"

namespace nnue {

// Throws Malformed: "'word' is not expected".
[[noreturn]] void reject_word(std::string_view word, std::string_view expected);

// Removes the first word from `text` and returns it.
std::string_view take_word(std::string_view& text);

// The one word that `text` holds, if any.
std::string_view only_word(std::string_view text);

constexpr bool ends_line(char c) { return c == '\n' || c == '\r'; }

// Returns the line at `offset`, without its end or a byte order mark, and moves `offset` past it.
std::string_view take_line(std::string_view text, size_t& offset);

// Takes a whole number within low..high.
int parse_integer(std::string_view word, std::string_view name, int low, int high,
                  bool cut_fraction = false);

// 64 for anything that is not a square.
unsigned parse_square(std::string_view word);

// Takes X-FEN and Shredder castling rights too. The counters may be missing, or replaced by EPD
// operations. Without `require_four_fields`, the board and the side to move suffice.
Position parse_fen(std::string_view fen, unsigned& full_move, bool require_four_fields = true);
// Castling is the king's step of two files, or, as in Chess960, its move onto its own rook.
Move parse_move(std::string_view word, const Position& position);

// These two know only classical castling.
void write_fen(std::string& out, const Position& position, unsigned full_move);
void write_move(std::string& out, const Move& move);
void write_integer(std::string& out, int value);

}  // namespace nnue
