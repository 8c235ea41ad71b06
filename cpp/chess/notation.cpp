#include "chess/notation.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "support/error.h"

namespace nnue {
namespace {

constexpr std::string_view kLetters = " PNBRQK  pnbrqk";  // Kind, plus 8 for Black
constexpr std::string_view kPromotions = "nbrq";
constexpr std::pair<char, unsigned> kRights[] = {{'K', 7}, {'Q', 0}, {'k', 63}, {'q', 56}};
constexpr auto kLetterCodes = [] {
  std::array<uint8_t, 256> codes{};
  for (uint8_t code = 0; code < kLetters.size(); ++code) {
    if (kLetters[code] != ' ') codes[uint8_t(kLetters[code])] = code;
  }
  return codes;
}();

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r'; }
char lower(char c) { return char(c | 0x20); }

void write_square(std::string& out, unsigned square) {
  out += char('a' + square % 8);
  out += char('1' + square / 8);
}

void parse_placement(std::string_view word, Position& position) {
  unsigned rank = 7, file = 0;
  for (const char c : word) {
    if (const unsigned code = kLetterCodes[uint8_t(c)]; code && file < 8) {
      position.put(code & 7, (code > 8) == position.black, 8 * rank + file++);
    } else if (c >= '1' && c <= '8') {
      file += unsigned(c - '0');
    } else if (c == '/' && file == 8 && rank > 0) {
      --rank, file = 0;
    } else {
      reject_word(word, "the board of a FEN");
    }
  }
  if (rank != 0 || file != 8) reject_word(word, "the board of a FEN");
}

// K and Q name the outermost rook on that side of the king; a letter from A to H names its file.
Bitboard parse_castling(std::string_view rights, const Position& p) {
  Bitboard castling = 0;
  for (const char c : rights) {
    if (c == '-') continue;
    const bool black = c == lower(c);
    const Bitboard home = p.side(black) & home_rank(black), rooks = home & p.pieces(kRook);
    const Bitboard queenside = rooks & ((p.kings() & home) - 1);
    if (lower(c) == 'k') {
      castling |= std::bit_floor(rooks ^ queenside);
    } else if (lower(c) == 'q') {
      castling |= queenside & -queenside;
    } else if (lower(c) >= 'a' && lower(c) <= 'h') {
      castling |= rooks & kFileA << (lower(c) - 'a');
    } else {
      reject_word(rights, "a set of castling rights");
    }
  }
  return castling;
}

}  // namespace

void reject_word(std::string_view word, std::string_view expected) {
  std::string shown(word.substr(0, 80));
  std::replace_if(shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  throw Malformed("'" + shown + "' is not " + std::string(expected));
}

std::string_view take_line(std::string_view text, size_t& offset) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const auto begin = text.begin() + offset;
  std::string_view line(begin, std::find_if(begin, text.end(), ends_line));
  offset = std::min(offset + line.size() + 1, text.size());
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

std::string_view only_word(std::string_view text) {
  const std::string_view word = take_word(text);
  if (!take_word(text).empty()) throw Malformed("there is more than one value");
  return word;
}

std::string_view take_word(std::string_view& text) {
  const auto begin = std::find_if_not(text.begin(), text.end(), is_space);
  const auto end = std::find_if(begin, text.end(), is_space);
  text = {end, text.end()};
  return {begin, end};
}

int parse_integer(std::string_view word, std::string_view name, int low, int high,
                  bool cut_fraction) {
  const char* end = word.data() + word.size();
  int value = 0;
  const auto [rest, error] = std::from_chars(word.data() + word.starts_with('+'), end, value);
  const auto is_spare = [&](char c) { return cut_fraction ? is_digit(c) : c == '0'; };
  const bool whole = rest == end || (*rest == '.' && std::all_of(rest + 1, end, is_spare));
  if (error != std::errc() || !whole || value < low || value > high) {
    reject_word(word,
                std::string(name) + " from " + std::to_string(low) + " to " + std::to_string(high));
  }
  return value;
}

unsigned parse_square(std::string_view word) {
  if (word.size() != 2) return 64;
  const unsigned file = unsigned(lower(word[0]) - 'a'), rank = unsigned(word[1] - '1');
  return file < 8 && rank < 8 ? 8 * rank + file : 64;
}

Position parse_fen(std::string_view fen, unsigned& full_move, bool require_four_fields) {
  const std::string_view whole = fen, placement = take_word(fen), mover = take_word(fen);
  const std::string_view rights = take_word(fen), en_passant = take_word(fen);
  if (require_four_fields && en_passant.empty())
    reject_word(whole, "a FEN with four fields or more");
  if (mover.empty()) reject_word(whole, "a FEN with a board and a side to move");
  Position position;
  position.black = lower(mover[0]) == 'b';
  parse_placement(placement, position);
  if (mover.size() != 1 || (!position.black && lower(mover[0]) != 'w'))
    reject_word(mover, "w or b");
  require_sound(position);

  position.castling = parse_castling(rights, position);
  position.keep_possible_castling();
  if (!en_passant.empty() && en_passant != "-") {
    if (parse_square(en_passant) == 64) reject_word(en_passant, "an en passant square");
    position.offer_en_passant(parse_square(en_passant));
  }

  full_move = 1;
  const auto is_counter = [](std::string_view w) { return !w.empty() && w[0] < 'A'; };
  if (const auto clock = take_word(fen); is_counter(clock)) {
    position.rule50 = uint8_t(parse_integer(clock, "a half-move clock", 0, 65535));
    if (const auto number = take_word(fen); is_counter(number)) {
      full_move = unsigned(parse_integer(number, "a move number", 0, 65535));
    }
  }
  return position;
}

Move parse_move(std::string_view word, const Position& position) {
  if (word == "0000" || word == "a9a9") return {};
  if (word.size() != 4 && word.size() != 5) reject_word(word, "a move such as e2e4");
  Move move{parse_square(word.substr(0, 2)), parse_square(word.substr(2, 2))};
  if (move.from == 64 || move.to == 64) reject_word(word, "a move such as e2e4");
  const unsigned kind = position.kind_at(move.from);
  if (word.size() == 5) {
    const size_t piece = kPromotions.find(lower(word[4]));
    if (piece == kPromotions.npos) reject_word(word, "a promotion such as e7e8q");
    move.type = Move::kPromotion;
    move.promotion = unsigned(piece);
  } else if (kind == kKing && (position.castling & position.us & bit(move.to))) {
    move.type = Move::kCastling;
  } else if (kind == kKing && std::abs(int(move.from % 8) - int(move.to % 8)) >= 2) {
    move.type = Move::kCastling;
    move.to = (move.from & 56) + (move.to % 8 > move.from % 8 ? 7 : 0);
  } else if (kind == kPawn && bit(move.to) == position.en_passant) {
    move.type = Move::kEnPassant;
  }
  return move;
}

void write_integer(std::string& out, int value) {
  char digits[12];
  out.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

void write_fen(std::string& out, const Position& position, unsigned full_move) {
  char board[80], *at = board;
  const Bitboard black = position.side(true);
  for (int rank = 56; rank >= 0; rank -= 8) {
    unsigned next = unsigned(rank);
    for (Bitboard b = position.occupied() & Bitboard(0xFF) << rank; b; b &= b - 1) {
      const unsigned square = lowest(b);
      *at = char('0' + square - next);
      at += square > next;
      *at++ = kLetters[position.kind_at(square) + 8 * (black >> square & 1)];
      next = square + 1;
    }
    *at = char('0' + unsigned(rank) + 8 - next);
    at += next < unsigned(rank) + 8;
    *at++ = rank ? '/' : ' ';
  }
  out.append(board, at);
  out += position.black ? "b " : "w ";
  for (const auto& [letter, rook] : kRights) {
    if (position.castling & bit(rook)) out += letter;
  }
  out += position.castling ? " " : "- ";
  if (position.en_passant) {
    write_square(out, lowest(position.en_passant));
  } else {
    out += '-';
  }
  out += ' ';
  write_integer(out, position.rule50);
  out += ' ';
  write_integer(out, int(full_move));
}

void write_move(std::string& out, const Move& move) {
  write_square(out, move.from);
  const bool castling = move.type == Move::kCastling;
  write_square(out, castling ? (move.from & 56) + (move.to % 8 == 7 ? 6 : 2) : move.to);
  if (move.type == Move::kPromotion) out += kPromotions[move.promotion];
}

}  // namespace nnue
