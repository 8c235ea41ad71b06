// Which positions reach training. The filters are independent, so their chances multiply, and one
// random number decides for a position.
#pragma once

#include <array>
#include <vector>

#include "features/sample.h"
#include "formats/data_file.h"
#include "loader/holdout.h"

namespace nnue {

using ByPieceCount = std::array<double, 33>;

struct Filter {
  bool skip_unscored = false;      // the marker 32002
  bool skip_placeholders = false;  // zeros that stand in for a score
  bool skip_tactical = false;      // captures and checks
  bool skip_unlikely = false;      // by the chance of the game's result, given the score
  int least_imbalance = 0;
  int largest_score = 32768;              // in size
  unsigned skipped_moves = 0;             // a bit for each Move::Type
  std::vector<double> keep_by_ply = {1};  // the last entry also serves all later plies
  ByPieceCount keep_by_pieces = {};
  double tree_sample_copies = 1;  // of each search-tree sample, on average; it may exceed 1
};

// How many of a chunk's positions a filter keeps, on average.
struct ExpectedCounts {
  uint64_t read = 0;
  ByPieceCount by_pieces = {};  // without the search-tree samples
  double tree_samples = 0;
};

// Applies a Filter to a chunk. The methods throw Malformed. A filter that needs what the format
// lacks passes every position.
class Sifter {
 public:
  explicit Sifter(const Filter& filter);

  // Replaces `kept` by the positions that pass, shuffled. Returns the number of positions read.
  uint64_t sift(Format format, Bytes payload, const Selection& selection, uint64_t seed,
                std::vector<Sample>& kept) const;

  // The position_key of each position that passes.
  std::vector<uint64_t> keys(Format format, Bytes payload, const Selection& selection) const;

  // The position_key of each position of the games that are copies of games in
  // `selection.excluded`, though filtered or cut in another way.
  std::vector<uint64_t> find_copied_game_keys(Format format, Bytes payload,
                                              const Selection& selection) const;

  // For each record, whether it passes.
  std::vector<uint8_t> choose(Format format, Bytes payload, uint64_t seed) const;

  ExpectedCounts expected_counts(Format format, Bytes payload) const;

 private:
  struct Candidate;

  template <class Draw, class Keep>
  uint64_t scan(Format format, Bytes payload, const Selection& selection, Draw&& draw,
                Keep&& keep) const;
  size_t finish_game(std::span<Candidate> candidates, bool plies, const Selection& selection,
                     StoredGame game, bool may_be_cut, const Candidate** passed) const;

  Filter filter_;
  std::vector<uint32_t> by_ply_;        // chances in units of 2^-16
  std::array<uint32_t, 65> by_pieces_;  // likewise
};

}  // namespace nnue
