#include "features/batch.h"

#include <utility>
#include <vector>

#include "support/error.h"

namespace nnue {

void Batch::fill(std::span<const std::span<const Sample>> runs, int32_t* places) const {
  // Within a stack, positions go by their number of pieces, so that loops over those are
  // foreseeable.
  constexpr unsigned kBands = 8;
  struct Keys {
    uint16_t band_of_stack;
    uint8_t group[2];
  };
  thread_local std::vector<Keys> scratch;
  scratch.resize(2 * size);
  Keys *const as_given = scratch.data(), *const as_sorted = as_given + size;
  std::vector<const Sample*> sorted(room ? size : 0);
  const PieceSet& set = features.pieces;
  const StackRule& rule = features.rule;

  // Two counting sorts: positions by stack, and then perspectives by group, side and position.
  std::vector<int32_t> next_position(rule.stacks * kBands);
  int32_t next_row[kMostGroups][2] = {};
  Keys* keys = as_given;
  for (const auto& run : runs) {
    for (const Sample& sample : run) {
      const unsigned stack = rule.stack_of_key[StackRule::key(sample)];
      Keys found{uint16_t(stack * kBands + (count(sample.occupied()) - 1) / 4), {}};
      ++next_position[found.band_of_stack];
      for (unsigned side = 0; side < 2; ++side) {
        found.group[side] = uint8_t(Perspective(set, sample, side).group());
        ++next_row[found.group[side]][side];
      }
      *keys++ = found;
    }
  }
  int32_t total = 0;
  for (size_t i = 0; i < next_position.size(); ++i) {
    if (i % kBands == 0) stack_offsets[i / kBands] = total;
    total += std::exchange(next_position[i], total);
  }
  stack_offsets[rule.stacks] = std::exchange(total, 0);
  for (unsigned group = 0; group < set.groups; ++group) {
    group_offsets[group] = total;
    for (int32_t& row : next_row[group]) total += std::exchange(row, total);
  }
  group_offsets[set.groups] = total;

  std::vector<int32_t> next_again = next_position;
  for (size_t i = 0; i < size; ++i)
    as_sorted[next_again[as_given[i].band_of_stack]++] = as_given[i];
  for (size_t i = 0; i < 2 * size; ++i)
    perspectives[i] = next_row[as_sorted[i / 2].group[i % 2]][i % 2]++;

  keys = as_given;
  for (const auto& run : runs) {
    for (const Sample& sample : run) {
      const int32_t position = next_position[keys++->band_of_stack]++;
      score[position] = sample.score;
      result[position] = 0.5f * float(sample.result + 1);
      if (room) sorted[size_t(position)] = &sample;
      std::copy_n(sample.boards, 4, boards + 4 * position);
      if (features.most) {
        for (unsigned side = 0; side < 2; ++side) {
          flips[2 * position + int(side)] =
              int8_t(Board::flip_of(sample, side, features.queenside));
        }
      }
      if (places) *places++ = position;
      for (unsigned side = 0; side < 2; ++side) {
        const Perspective perspective(set, sample, side);
        piece_flips[2 * position + int(side)] = int8_t(perspective.flip());
        if (!features.host_lists) continue;
        const auto row = size_t(perspectives[2 * position + int(side)]);
        auto* out = reinterpret_cast<Bitboard*>(planes) + row * set.planes;
        __builtin_prefetch(out + 2 * set.planes, 1);
        __builtin_prefetch(out + 2 * set.planes + 8, 1);
        perspective.write_planes(out);
      }
    }
  }
  if (room) list_rows(sorted);
}

void Batch::list_rows(std::span<const Sample* const> samples) const {
  std::vector<int32_t> scratch(2 * (features.most + 1));
  int32_t* const lists[2] = {scratch.data(), scratch.data() + features.most + 1};
  size_t total = 0;
  for (size_t position = 0; position < size; ++position) {
    __builtin_prefetch(samples[std::min(position + 4, size - 1)]);
    const Board board(*samples[position], features.queenside);
    size_t length = 0, base = 0;
    for (const ListedSet* set : features.listed) {
      int32_t* const ends[2] = {lists[0] + length, lists[1] + length};
      length += set->write(board, int32_t(base), ends);
      base += set->live.size();
    }
    if (total + 2 * length > room) {
      throw InputError("the training positions have more than " + std::to_string(kMeanListed) +
                       " threats and pawn pairs on average, which is the limit");
    }
    for (size_t side = 0; side < 2; ++side, total += length) {
      listed_offsets[2 * position + side] = int32_t(total);
      std::copy_n(lists[side], length, listed + total);
    }
  }
  listed_offsets[2 * size] = int32_t(total);
}

}  // namespace nnue
