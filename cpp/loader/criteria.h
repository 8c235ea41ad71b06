// What the filters ask about a record.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "formats/record.h"

namespace nnue {

// Stockfish's win-rate model: the chance of a result, given the score and the ply.
class ResultModel {
 public:
  ResultModel();

  [[gnu::always_inline]] float chance(int score, unsigned ply, int result) const {
    const auto [middle, slope] = curves_[std::min<size_t>(ply, curves_.size() - 1)];
    const float centipawns = float(std::clamp(score, -4160, 4160)) * (100.f / 208);
    const float win = logistic((centipawns - middle) * slope);
    const float loss = logistic((-centipawns - middle) * slope);
    const float chances[] = {loss, 1 - win - loss, win};
    return chances[result + 1];
  }

 private:
  static constexpr int kSteps = 128, kReach = 14 * kSteps;
  float logistic(float steps) const {
    return logistic_[size_t(std::clamp(int(steps + (kReach + 0.5f)), 0, 2 * kReach))];
  }

  std::array<std::pair<float, float>, 241> curves_;
  std::array<float, 2 * kReach + 1> logistic_;
};

extern const ResultModel kResultModel;

[[gnu::always_inline]] inline int imbalance(const Position& p) {
  constexpr int kValues[] = {0, 208, 781, 825, 1276, 2538};
  int balance = 0;
  for (unsigned kind = kPawn; kind <= kQueen; ++kind) {
    balance +=
        kValues[kind] * (int(count(p.pieces(kind) & p.us)) - int(count(p.pieces(kind) & p.them)));
  }
  return std::abs(balance);
}

[[gnu::always_inline]] inline bool captures(const Record& r) {
  return (r.move.from != r.move.to) & (r.position.them >> (r.move.to & 63));
}

// A position from inside a search, which has a score and no game. Its ply marks it.
constexpr uint16_t kTreeSamplePly = Record::kNoResultPly;
[[gnu::always_inline]] inline bool is_tree_sample(const Record& r) {
  return r.ply == kTreeSamplePly;
}

// A record's ply and result. The default stands for no record: no game continues from it.
struct Label {
  int ply = -1000, result = 0;
};

// A game is stored in pieces wherever a position was left out, so a stem may carry one on.
inline bool same_game(Label last, Label next) {
  const int gap = next.ply - last.ply;
  return gap > 0 && gap <= 32 && next.result == (gap % 2 ? -last.result : last.result);
}

// Follows a chunk's records, to find where games start and which scores are placeholders.
class Trail {
 public:
  explicit Trail(Format format) : in_pieces_(stores_games_in_pieces(format)) {}

  // Call this before pass() for the same record.
  [[gnu::always_inline]] bool starts_game(const Record& r, bool is_stem) const {
    return is_stem && !(in_pieces_ && same_game(last_, {r.ply, r.result}));
  }
  // Moves past the record. Returns 1 if its score is a zero that stands in for a large one.
  [[gnu::always_inline]] unsigned pass(const Record& r, bool is_stem) {
    const unsigned later = !is_stem || r.ply > last_.ply;
    const unsigned placeholder =
        unsigned(r.score == 0) & unsigned(r.result != 0) & later & decided_;
    decided_ =
        placeholder | (r.score == Record::kNoScore ? decided_ : unsigned(r.score + 100) > 200);
    last_ = {r.ply, r.result};
    return placeholder;
  }

  // The last record's label, to tell whether the next chunk continues its game.
  Label last() const { return in_pieces_ ? last_ : Label{}; }

 private:
  bool in_pieces_;
  Label last_;
  unsigned decided_ = 0;  // the last score that could be trusted was beyond 100
};

}  // namespace nnue
