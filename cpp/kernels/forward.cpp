#include <algorithm>
#include <numeric>

#include "kernels/wide_layers.h"

namespace nnue {

void WideLayers::forward(const Batch& batch, const Weights& weights, int32_t* y, int32_t* psqt,
                         int threads) {
  threads_ = threads;
  pieces_.resize(2 * batch.size);
  owners_.resize(2 * batch.size);
  activations_.resize(2 * batch.size * tiles_);
  listed_sums_.resize(weights.listed ? activations_.size() : 0);
  high_bytes_.resize(shape.ceiling > 255 ? activations_.size() : 0);
  const size_t groups = features.pieces.groups;
  largest_first_.resize(groups);
  std::iota(largest_first_.begin(), largest_first_.end(), uint8_t(0));
  std::ranges::sort(largest_first_, {}, [&](size_t group) {
    return batch.group_offsets[group] - batch.group_offsets[group + 1];
  });
  take_fc0(weights.fc0);
  list_pieces(batch, weights.psqt, psqt);
#pragma omp parallel num_threads(threads_)
  {
    if (weights.listed) {
#pragma omp for schedule(dynamic, 256)
      for (size_t position = 0; position < batch.size; ++position) {
        add_listed(batch, weights, position, psqt + position);
      }
    }
#pragma omp for schedule(dynamic)
    for (size_t task = 0; task < groups * tiles_; ++task) {
      accumulate(batch, weights, largest_first_[task / tiles_], task % tiles_);
    }
#pragma omp for schedule(dynamic, 256)
    for (size_t position = 0; position < batch.size; ++position) {
      int32_t* sums = y + position * shape.outputs;
      shape.squared ? fc0_forward<uint32_t>(batch, position, sums)
                    : fc0_forward<int16_t>(batch, position, sums);
    }
  }
}

void WideLayers::take_fc0(const int16_t* fc0) {
  fc0_.resize(stacks_ * outputs_ * padded_inputs());
  const size_t half = shape.width / 2;
  for (size_t stack = 0; stack < stacks_; ++stack) {
    for (size_t o = 0; o < shape.outputs; ++o) {
      int16_t* to = fc0_.data() + (stack * outputs_ + o) * padded_inputs();
      for (size_t run = 0; run < 2 * runs_; ++run, fc0 += half) {
        std::copy_n(fc0, half, to + run * tiles_ * kRun);
      }
    }
  }
}

void WideLayers::list_pieces(const Batch& batch, const int32_t* table, int32_t* psqt) {
  const PieceSet& set = features.pieces;
  for (size_t stack = 0; stack < stacks_; ++stack) {
    for (int32_t i = batch.stack_offsets[stack]; i < batch.stack_offsets[stack + 1]; ++i) {
      owners_[size_t(batch.perspectives[2 * i])] = {i, 0, uint8_t(stack), 0};
      owners_[size_t(batch.perspectives[2 * i + 1])] = {i, 1, uint8_t(stack), 0};
    }
  }
  std::vector<uint32_t> sums(owners_.size());
#pragma omp parallel for num_threads(threads_) schedule(dynamic)
  for (size_t task = 0; task < set.groups; ++task) {
    const size_t group = largest_first_[task];
    for (auto p = size_t(batch.group_offsets[group]); p < size_t(batch.group_offsets[group + 1]);
         ++p) {
      // Most planes hold two pieces at most. Those are written without asking how many there are.
      uint16_t rows[40];
      unsigned n = 0;
      for (unsigned plane = 0; plane < set.planes; ++plane) {
        auto b = Bitboard(batch.planes[p * set.planes + plane]);
        const unsigned end = n + count(b), usual = plane < 2 ? 8 : 2;
        for (unsigned i = 0; i < usual || b; ++i, b &= b - 1) {
          rows[n + i] = uint16_t(64 * plane + lowest(b));
        }
        n = end;
      }
      if (table) {
        const int32_t* column = table + group * set.group_rows() * stacks_ + owners_[p].stack;
        for (unsigned i = 0; i < n; ++i) sums[p] += uint32_t(column[rows[i] * stacks_]);
      }
      for (unsigned i = 0; i < 3; ++i) rows[n + i] = uint16_t(kMostGroupRows + i);
      owners_[p].length = uint8_t((n + set.uncounted() + 3) / 4 * 4 - set.uncounted());
      std::copy_n(rows, 32, pieces_[p].rows);
    }
  }
  for (size_t i = 0; i < batch.size; ++i) {
    const int32_t* sides = batch.perspectives + 2 * i;
    psqt[i] = int32_t(sums[size_t(sides[0])] - sums[size_t(sides[1])]);
  }
}

void WideLayers::accumulate(const Batch& batch, const Weights& weights, size_t group, size_t tile) {
  const int32_t begin = batch.group_offsets[group], end = batch.group_offsets[group + 1];
  if (begin == end) return;

  // In the table a tile's rows are a power of two apart, and would share a few cache sets.
  thread_local std::vector<Row<int16_t>> scratch(kTileRows);
  Row<int16_t>* const rows = scratch.data();
  Row<int16_t> bias = {};
  const size_t width = shape.width, group_rows = features.pieces.group_rows();
  for (size_t half = 0; half < 2; ++half) {
    copy_run(bias.values + half * kRun, weights.bias + column(half, tile), tile);
  }
  for (size_t row = 0; row < group_rows; ++row) {
    for (size_t half = 0; half < 2; ++half) {
      const size_t from = (group * group_rows + row) * width + column(half, tile);
      int16_t* to = rows[row].values + half * kRun;
      if (weights.narrow_ft) {
        int8_t narrow[kRun] = {};
        __builtin_prefetch(weights.narrow_ft + from + 12 * width);
        copy_run(narrow, weights.narrow_ft + from, tile);
        std::copy_n(narrow, kRun, to);
      } else {
        __builtin_prefetch(weights.ft + from + 12 * width);
        __builtin_prefetch(weights.ft + from + 12 * width + 32);
        copy_run(to, weights.ft + from, tile);
      }
    }
  }

  constexpr size_t kHeld = std::min<size_t>(8, kTile / kShorts);  // sums in registers at a time
  const Shorts ceiling = Shorts{} + int16_t(shape.ceiling);
  for (int32_t p = begin; p < end; ++p) {
    const uint16_t* active = pieces_[size_t(p)].rows;
    const unsigned length = owners_[size_t(p)].length;
    uint8_t* out = activations_[cell(tile, p)].values;
    uint8_t* high = shape.ceiling > 255 ? high_bytes_[cell(tile, p)].values : nullptr;
    for (size_t at = 0; at < kTile; at += kHeld * kShorts) {
      Shorts sums[kHeld];
      for (size_t v = 0; v < kHeld; ++v) sums[v] = load<Shorts>(bias.values + at + v * kShorts);
      if (weights.listed) {
        const auto* row = reinterpret_cast<const Shorts*>(listed_sums_[cell(tile, p)].values + at);
        for (size_t v = 0; v < kHeld; ++v) sums[v] += row[v];
      }
      for (unsigned i = 0; i < length; ++i) {
        const auto* row = reinterpret_cast<const Shorts*>(rows[active[i]].values + at);
        for (size_t v = 0; v < kHeld; ++v) sums[v] += row[v];
      }
      for (size_t v = 0; v < kHeld; ++v) {
        const Shorts floored = sums[v] > 0 ? sums[v] : 0;
        sums[v] = floored < ceiling ? floored : ceiling;
        store(out + at + v * kShorts, __builtin_convertvector(sums[v], HalfBytes));
      }
      if (high) {
        for (size_t v = 0; v < kHeld; ++v)
          store(high + at + v * kShorts, __builtin_convertvector(sums[v] >> 8, HalfBytes));
      }
    }
  }
}

// Squares need 32 bits, and their sums wrap round as an engine's do.
template <class Input>
void WideLayers::fc0_forward(const Batch& batch, size_t position, int32_t* y) const {
  const size_t length = padded_inputs();
  using Sum = decltype(Input() * int16_t());
  thread_local std::vector<Input> scratch;
  scratch.resize(length);
  Input* __restrict x = scratch.data();
  const int32_t* sides = batch.perspectives + 2 * position;
  const int32_t* coming = batch.perspectives + 2 * std::min(position + 2, batch.size - 1);
  for (size_t run = 0; run < 2 * runs_; ++run) {
    const size_t side = run >= runs_;
    for (size_t tile = 0; tile < tiles_; ++tile) {
      __builtin_prefetch(activations_[cell(tile, coming[side])].values);
      __builtin_prefetch(activations_[cell(tile, coming[side])].values + kRun);
      inputs_of(cell(tile, sides[side]), run, x + (run * tiles_ + tile) * kRun);
    }
  }
  const int16_t* w = fc0_.data() + owners_[size_t(sides[0])].stack * outputs_ * length;
  if (shape.outputs == 1) {
    Sum sum = 0;
    for (size_t j = 0; j < length; ++j) sum += x[j] * w[j];
    y[0] = int32_t(sum);
    return;
  }
  Sum sums[kMostOutputs];
  for (size_t o = 0; o < outputs_; o += 4, w += 4 * length) {
    Sum s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    for (size_t j = 0; j < length; ++j) {
      s0 += x[j] * w[j];
      s1 += x[j] * w[j + length];
      s2 += x[j] * w[j + 2 * length];
      s3 += x[j] * w[j + 3 * length];
    }
    sums[o] = s0, sums[o + 1] = s1, sums[o + 2] = s2, sums[o + 3] = s3;
  }
  std::copy_n(sums, shape.outputs, y);
}

}  // namespace nnue
