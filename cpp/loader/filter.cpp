#include "loader/filter.h"

#include <algorithm>
#include <cmath>

#include "loader/criteria.h"
#include "loader/game_boundaries.h"
#include "support/random.h"

namespace nnue {

// A record that has passed the cheap filters. It is kept if `draw` is below `chance`.
struct Sifter::Candidate {
  Record record;    // without its move, castling rights, en passant square and clocks
  uint64_t chance;  // in units of 2^-32
  uint32_t draw, number;
};

Sifter::Sifter(const Filter& filter) : filter_(filter), by_pieces_{} {
  const auto fixed = [](double p) { return uint32_t(std::lround(std::clamp(p, 0., 1.) * 0x1p16)); };
  for (const double chance : filter.keep_by_ply) by_ply_.push_back(fixed(chance));
  if (by_ply_.empty()) throw std::invalid_argument("keep_by_ply is empty");
  std::ranges::transform(filter.keep_by_pieces, by_pieces_.begin(), fixed);
}

// Applies the hold-out and the costly filters, and lists the candidates that pass. A game that
// `may_be_cut` by the end of a chunk never validates, since training may get the rest of it.
size_t Sifter::finish_game(std::span<Candidate> candidates, bool plies, const Selection& selection,
                           StoredGame game, bool may_be_cut, const Candidate** passed) const {
  const Side side = selection.side;
  const double fraction = selection.held_out_fraction;
  const bool held_out = game.is_game() && is_held_out(game.key(), fraction);
  if (side == Side::kTraining && held_out) return 0;
  if (side == Side::kHeldOutGames && (!held_out || may_be_cut)) return 0;
  const bool by_pawns = side == Side::kTraining && selection.legacy_rule && !game.is_game();

  const bool unlikely = filter_.skip_unlikely && plies, tactical = filter_.skip_tactical;
  const int least_imbalance = filter_.least_imbalance, largest_score = filter_.largest_score;
  size_t size = 0;
  for (Candidate& candidate : candidates) {
    const Record& r = candidate.record;
    if (by_pawns && is_held_out(pawn_structure_key(r.position), fraction)) continue;
    uint64_t chance = candidate.chance;
    if (!is_tree_sample(r)) [[likely]] {
      if (unlikely && r.score != Record::kNoScore) {
        const float likelihood = kResultModel.chance(r.score, r.ply, r.result);
        chance = uint64_t(int64_t(float(int64_t(chance)) * likelihood));
      }
      if (tactical) chance &= uint64_t(r.position.in_check()) - 1;
      if (std::abs(r.score) > largest_score) continue;
      if (least_imbalance > 0 && imbalance(r.position) < least_imbalance) continue;
    }
    candidate.chance = chance;
    passed[size] = &candidate;
    size += candidate.draw < chance;
  }
  return size;
}

// Calls draw() for each record, and keep(candidates) with those of each game that pass.
//
// Whether a record passes is a coin toss, and a mispredicted branch stalls the decoder. So every
// record is written to the list of candidates, and the list grows only if it passes.
template <class Draw, class Keep>
[[gnu::always_inline]] inline uint64_t Sifter::scan(Format format, Bytes payload,
                                                    const Selection& selection, Draw&& draw,
                                                    Keep&& keep) const {
  // Without plies, the table's last entry serves: it holds only the random skipping.
  const bool plies = has_plies(format);
  const uint32_t* const by_ply = plies ? by_ply_.data() : &by_ply_.back();
  const size_t final_ply = plies ? by_ply_.size() - 1 : 0;
  const unsigned skip_unscored = filter_.skip_unscored && has_scores(format),
                 skip_captures = filter_.skip_tactical,
                 skip_placeholders = filter_.skip_placeholders,
                 skipped_moves = filter_.skipped_moves;
  const auto tree_chance = uint64_t(filter_.tree_sample_copies * 0x1p32);

  // Without a split the boundaries do not affect the result, so the cheaper rule serves.
  const bool legacy_rule = selection.legacy_rule || selection.side == Side::kAll;
  const bool games_span_chunks = !legacy_rule || stores_games_in_pieces(format);

  std::vector<Candidate> candidates(256);
  std::vector<const Candidate*> passed(candidates.size());
  Candidate *next = candidates.data(), *end = next + candidates.size();
  uint32_t read = 0, games = 0;
  Trail trail(format);
  StoredGame game;

  const auto end_game = [&](bool at_edge) __attribute__((always_inline)) {
    const size_t size = finish_game({candidates.data(), next}, plies, selection, game,
                                    at_edge && games_span_chunks, passed.data());
    keep(std::span(passed.data(), size));
    next = candidates.data();
    game = {};
  };

  decode(format, payload, [&](const Record& r, bool is_stem) __attribute__((always_inline)) {
    const Position& p = r.position;
    if (is_stem && read) {
      // The previous record is in the last slot that was written, whether it passed or not.
      const bool previous_passed = next != candidates.data() && next[-1].number == read - 1;
      const Record& previous = (next - previous_passed)->record;
      if (!continues_game(previous, r, format, legacy_rule)) end_game(games++ == 0);
    }
    game.add(p);

    const unsigned unscored = r.score == Record::kNoScore;
    const unsigned skipped = (unscored & skip_unscored) | (captures(r) & skip_captures) |
                             (trail.pass(r, is_stem) & skip_placeholders) |
                             (skipped_moves >> r.move.type & 1);
    uint64_t chance =
        uint64_t(by_ply[std::min<size_t>(r.ply, final_ply)]) * by_pieces_[count(p.occupied())];
    chance &= uint64_t(skipped) - 1;
    if (is_tree_sample(r)) [[unlikely]] {
      chance = unscored ? 0 : tree_chance;
    }

    Position& copy = next->record.position;
    copy.us = p.us, copy.them = p.them, copy.black = p.black;
    copy.k0 = p.k0, copy.k1 = p.k1, copy.k2 = p.k2;
    next->record.score = r.score, next->record.ply = r.ply, next->record.result = r.result;
    const uint32_t drawn = draw();
    next->chance = chance, next->draw = drawn, next->number = read++;
    next += drawn < chance;
    if (next == end) [[unlikely]] {
      const size_t size = candidates.size();
      candidates.resize(2 * size);
      passed.resize(2 * size);
      next = candidates.data() + size, end = next + size;
    }
  });
  end_game(true);
  return read;
}

uint64_t Sifter::sift(Format format, Bytes payload, const Selection& selection, uint64_t seed,
                      std::vector<Sample>& kept) const {
  thread_local std::vector<Sample> scratch;
  std::vector<Sample>& unshuffled = scratch;
  const PositionSet* const excluded = selection.excluded.get();
  uint32_t size = 0;
  const auto keep = [&](std::span<const Candidate*> passed) __attribute__((noinline)) {
    for (const Candidate* candidate : passed) {
      const Record& r = candidate->record;
      const uint32_t wanted = !(excluded && excluded->contains(position_key(r.position)));
      Sample sample(r);
      if (is_tree_sample(r)) sample.result = Sample::kNoResult;
      // Only a search-tree sample can have a chance above 1, which gives further copies.
      for (uint64_t at = candidate->draw; at < candidate->chance; at += uint64_t(1) << 32) {
        if (size == unshuffled.size()) unshuffled.resize(size + size / 2 + 1024);
        unshuffled[size] = sample;
        size += wanted;
      }
    }
  };
  Random random(seed);
  const uint64_t read = scan(format, payload, selection, [&] { return random.next(); }, keep);

  // Shuffling indices and then gathering lets the cache misses overlap.
  thread_local std::vector<uint32_t> order;
  order.resize(size);
  for (uint32_t i = 0, *indices = order.data(); i < size; ++i) {
    const uint32_t j = random.below(i + 1);
    indices[i] = indices[j], indices[j] = i;
  }
  kept.clear();
  if (kept.capacity() < size) kept.reserve(size + size / 16);
  for (const uint32_t i : order) kept.push_back(unshuffled[i]);
  return read;
}

std::vector<uint64_t> Sifter::keys(Format format, Bytes payload, const Selection& selection) const {
  std::vector<uint64_t> keys;
  scan(
      format, payload, selection, [] { return 0u; },
      [&](std::span<const Candidate*> passed) {
        for (const Candidate* candidate : passed) {
          const uint64_t key = position_key(candidate->record.position);
          if (!selection.excluded || !selection.excluded->contains(key)) keys.push_back(key);
        }
      });
  return keys;
}

std::vector<uint64_t> Sifter::find_copied_game_keys(Format format, Bytes payload,
                                                    const Selection& selection) const {
  // Unrelated games share openings and simple endgames, so only the positions in between count.
  constexpr size_t kMinPieces = 8, kOpeningRecords = 8;
  constexpr ptrdiff_t kMinSharedPositions = 2;
  if (!selection.excluded) throw std::invalid_argument("selection.excluded is not set");
  const auto has_enough_pieces = [](const Candidate* candidate) {
    return count(candidate->record.position.occupied()) >= kMinPieces;
  };
  const auto is_excluded = [&](const Candidate* candidate) {
    return selection.excluded->contains(position_key(candidate->record.position));
  };
  std::vector<uint64_t> keys;
  scan(
      format, payload, selection, [] { return 0u; },
      [&](std::span<const Candidate*> game) {
        const auto end = size_t(std::ranges::count_if(game, has_enough_pieces));
        const size_t begin = std::min(end, std::max(end / 2, kOpeningRecords));
        const auto middlegame = game.subspan(begin, end - begin);
        if (std::ranges::count_if(middlegame, is_excluded) < kMinSharedPositions) return;
        for (const Candidate* candidate : game) {
          keys.push_back(position_key(candidate->record.position));
        }
      });
  return keys;
}

std::vector<uint8_t> Sifter::choose(Format format, Bytes payload, uint64_t seed) const {
  std::vector<uint8_t> chosen;
  Random random(seed);
  const uint64_t read = scan(
      format, payload, Selection{}, [&] { return random.next(); },
      [&](std::span<const Candidate*> passed) {
        if (!passed.empty()) chosen.resize(passed.back()->number + 1);
        for (const Candidate* candidate : passed) chosen[candidate->number] = true;
      });
  chosen.resize(read);
  return chosen;
}

ExpectedCounts Sifter::expected_counts(Format format, Bytes payload) const {
  ExpectedCounts counts;
  counts.read = scan(
      format, payload, Selection{}, [] { return 0u; },
      [&](std::span<const Candidate*> passed) {
        for (const Candidate* candidate : passed) {
          const Record& r = candidate->record;
          double& sum = is_tree_sample(r) ? counts.tree_samples
                                          : counts.by_pieces[count(r.position.occupied())];
          sum += double(candidate->chance) * 0x1p-32;
        }
      });
  return counts;
}

}  // namespace nnue
