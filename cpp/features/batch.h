// A batch is one flat buffer, so it reaches a device in one copy. Positions are sorted by layer
// stack and perspectives by group, which turns every layer into a few matrix products.
#pragma once

#include <algorithm>
#include <span>

#include "features/features.h"

namespace nnue {

constexpr size_t kLargestBatch = 1 << 18;
// The listed rows that a training batch has room for, as a mean over its perspectives. Positions
// from games have 32, and none was seen with more than 90. Small batches have room for any.
constexpr size_t kMeanListed = 96;

struct Batch {
  // With `roomy`, any positions fit.
  Batch(const Features& inputs, uint8_t* buffer, size_t positions, bool roomy = false)
      : features(inputs), size(positions) {
    room = features.host_lists ? 2 * size * features.most : 0;
    if (!roomy) room = std::min(room, 2 * size * kMeanListed + (1 << 21));
    size_t offset = 0;
    for_each_field([&]<class T>(const char*, T*& field, size_t length) {
      field = buffer ? reinterpret_cast<T*>(buffer + offset) : nullptr;
      offset += aligned(length * sizeof(T));
    });
    bytes = offset;
  }

  // The one list of the fields. Python's views are made from it.
  template <class Visit>
  void for_each_field(Visit&& visit) {
    visit("perspectives", perspectives, 2 * size);
    visit("group_offsets", group_offsets, features.pieces.groups + 1);
    visit("stack_offsets", stack_offsets, features.rule.stacks + 1);
    visit("score", score, size);
    visit("result", result, size);
    visit("boards", boards, 4 * size);
    visit("piece_flips", piece_flips, 2 * size);
    visit("flips", flips, features.most ? 2 * size : 0);
    // A GPU derives the remaining fields from the boards, so its batches end here.
    visit("planes", planes, features.host_lists ? 2 * size * features.pieces.planes : 0);
    visit("listed_offsets", listed_offsets, room ? 2 * size + 1 : 0);
    visit("listed", listed, room);  // last, so that a batch can be cut to what it uses
  }
  static size_t aligned(size_t n) { return (n + 127) / 128 * 128; }

  // Takes `size` samples. If given, places[i] becomes the position of sample i in the batch.
  void fill(std::span<const std::span<const Sample>> runs, int32_t* places = nullptr) const;

  // The bytes up to the last listed row, once the batch is filled.
  size_t used_bytes() const {
    if (!room) return bytes;
    return bytes - aligned(4 * room) + aligned(4 * size_t(listed_offsets[2 * size]));
  }

  const Features& features;
  size_t size, room, bytes;
  int64_t* planes;         // [perspective][plane]; within a group by side, then by position
  int32_t* perspectives;   // [position][side]: its row of `planes`, the mover's first
  int32_t* group_offsets;  // the first perspective of each group
  int32_t* stack_offsets;  // the first position of each layer stack
  float* score;
  float* result;            // 0, 0.5 or 1; negative for a position without one
  int64_t* boards;          // [position][4], as in a Sample
  int8_t* piece_flips;      // [position][side], as Perspective::flip
  int8_t* flips;            // [position][side], as in a Board
  int32_t* listed_offsets;  // [position][side]: where its list begins in `listed`
  int32_t* listed;

 private:
  void list_rows(std::span<const Sample* const> samples) const;
};

}  // namespace nnue
