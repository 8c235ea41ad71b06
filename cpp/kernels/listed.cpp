// The rows of threats and pawn pairs. They are too many for a cache, so both directions only read:
// a perspective gathers its rows going forward, and a row its perspectives going back.
#include <algorithm>
#include <numeric>

#include "kernels/wide_layers.h"

namespace nnue {

void WideLayers::add_listed(const Batch& batch, const Weights& weights, size_t position,
                            int32_t* psqt) {
  constexpr size_t kTogether = 4, kAhead = 8;
  const size_t width = shape.width;
  thread_local std::vector<int16_t> scratch;
  scratch.resize(width);
  int16_t* __restrict sums = scratch.data();
  const int32_t* const last = batch.listed + batch.listed_offsets[2 * batch.size] - 1;
  const auto row = [&](const int32_t* entry) { return weights.listed + size_t(*entry) * width; };

  for (size_t list = 2 * position; list < 2 * position + 2; ++list) {
    const int32_t perspective = batch.perspectives[list];
    const int32_t* entry = batch.listed + batch.listed_offsets[list];
    const int32_t* const end = batch.listed + batch.listed_offsets[list + 1];
    if (weights.listed_psqt) {
      const int32_t* column = weights.listed_psqt + owners_[size_t(perspective)].stack;
      uint32_t sum = 0;
      for (const int32_t* e = entry; e < end; ++e) sum += uint32_t(column[size_t(*e) * stacks_]);
      *psqt = int32_t(uint32_t(*psqt) + (list % 2 ? -sum : sum));
    }

    std::fill_n(sums, width, int16_t(0));
    for (; size_t(end - entry) >= kTogether; entry += kTogether) {
      const int8_t *rows[kTogether], *coming[kTogether];
      for (size_t i = 0; i < kTogether; ++i) {
        rows[i] = row(entry + i);
        coming[i] = row(entry + std::min(kAhead + i, size_t(last - entry)));
      }
      const auto add = [&](size_t from, size_t length) {
#pragma omp simd
        for (size_t j = from; j < from + length; ++j) {
          sums[j] = int16_t(sums[j] + rows[0][j] + rows[1][j] + rows[2][j] + rows[3][j]);
        }
      };
      for (size_t at = 0; at + 64 <= width; at += 64) {
        for (const int8_t* next : coming) __builtin_prefetch(next + at);
        add(at, 64);
      }
      add(width / 64 * 64, width % 64);
    }
    for (; entry < end; ++entry) {
      const int8_t* __restrict values = row(entry);
#pragma omp simd
      for (size_t j = 0; j < width; ++j) sums[j] = int16_t(sums[j] + values[j]);
    }

    for (size_t tile = 0; tile < tiles_; ++tile) {
      auto* to = reinterpret_cast<int16_t*>(listed_sums_[cell(tile, perspective)].values);
      for (size_t half = 0; half < 2; ++half) {
        copy_run(to + half * kRun, sums + column(half, tile), tile);
      }
    }
  }
}

void WideLayers::sort_listed(const Batch& batch) {
  const std::span entries(batch.listed, size_t(batch.listed_offsets[2 * batch.size]));
  row_offsets_.assign(features.live.size() + 2, 0);
  for (const int32_t row : entries) ++row_offsets_[size_t(row) + 2];
  std::partial_sum(row_offsets_.begin(), row_offsets_.end(), row_offsets_.begin());
  row_users_.resize(entries.size() + kUsersAhead);
  for (size_t p = 0; p < owners_.size(); ++p) {
    const int32_t* list = batch.listed_offsets + 2 * owners_[p].position + owners_[p].side;
    for (const int32_t row : entries.subspan(size_t(list[0]), size_t(list[1] - list[0]))) {
      row_users_[size_t(row_offsets_[size_t(row) + 1]++)] = int32_t(p);
    }
  }
  std::fill(row_users_.end() - kUsersAhead, row_users_.end(), 0);
}

void WideLayers::listed_gradient(size_t tile, size_t begin, size_t end, uint16_t* out) const {
  const Row<uint16_t>* const gradients = &listed_sums_[cell(tile, 0)];
  constexpr size_t kHeld = 4, kValues = 2 * kFloats;  // a vector of words holds two values in each
  for (size_t row = begin; row < end; ++row) {
    if (!features.live[row]) continue;
    Row<float> sums;
    for (size_t at = 0; at < kTile; at += kHeld * kValues) {
      Floats even[kHeld] = {}, odd[kHeld] = {};
      for (auto i = size_t(row_offsets_[row]); i < size_t(row_offsets_[row + 1]); ++i) {
        const uint16_t* coming = gradients[row_users_[i + kUsersAhead]].values + at;
        for (size_t j = 0; j < kHeld * kValues; j += 32) __builtin_prefetch(coming + j);
        const auto* words = reinterpret_cast<const Words*>(gradients[row_users_[i]].values + at);
        for (size_t v = 0; v < kHeld; ++v) {
          even[v] += Floats(words[v] << 16);
          odd[v] += Floats(words[v] & 0xFFFF0000);
        }
      }
      for (size_t v = 0; v < kHeld; ++v) {
        for (size_t j = 0; j < kFloats; ++j) {
          sums.values[at + v * kValues + 2 * j] = even[v][j];
          sums.values[at + v * kValues + 2 * j + 1] = odd[v][j];
        }
      }
    }
    store_gradient(sums.values, tile, out + row * shape.width);
  }
}

void WideLayers::listed_psqt_gradient(const Batch& batch, const float* dpsqt, float* out) const {
  std::fill_n(out, features.live.size() * stacks_, 0.f);
  for (size_t list = 0; list < 2 * batch.size; ++list) {
    float* column = out + owners_[size_t(batch.perspectives[list])].stack;
    const float d = list % 2 ? -dpsqt[list / 2] : dpsqt[list / 2];
    for (int32_t i = batch.listed_offsets[list]; i < batch.listed_offsets[list + 1]; ++i) {
      column[size_t(batch.listed[i]) * stacks_] += d;
    }
  }
}

}  // namespace nnue
