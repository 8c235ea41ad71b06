// Signed LEB128, the coding of a .nnue file's feature transformer from Stockfish 16 on.
#pragma once

#include <algorithm>

#include "support/bytes.h"
#include "support/error.h"

namespace nnue::leb128 {

template <class T>
constexpr size_t kLongest = (8 * sizeof(T) + 6) / 7;

// Nearly all weights take one byte, so whole runs are tried that way first.
constexpr size_t kRun = 16;

// `out` has room for kLongest<T> bytes a value. Returns the bytes written.
template <class T>
size_t encode(std::span<const T> values, uint8_t* __restrict out) {
  size_t at = 0;
  for (size_t start = 0; start < values.size(); start += kRun) {
    const auto run = values.subspan(start, std::min(kRun, values.size() - start));
    if (run.size() == kRun) {
      unsigned spread = 0;
      for (size_t i = 0; i < kRun; ++i) spread |= unsigned(run[i]) + 64;
      for (size_t i = 0; i < kRun; ++i) out[at + i] = uint8_t(run[i] & 127);
      if (spread < 128) {
        at += kRun;
        continue;
      }
    }
    for (int32_t value : run) {
      for (; unsigned(value) + 8192 >= 16384; value >>= 7) out[at++] = uint8_t(value | 128);
      const unsigned two = unsigned(value) + 64 >= 128;
      out[at + two] = uint8_t(value >> 7 & 127);
      out[at] = uint8_t((value & 127) | int(two << 7));
      at += 1 + two;
    }
  }
  return at;
}

// Fills `values` from exactly the whole payload, or throws Malformed.
template <class T>
void decode(Bytes payload, std::span<T> values) {
  const uint8_t* __restrict in = payload.data();
  size_t at = 0;
  for (size_t start = 0; start < values.size(); start += kRun) {
    const size_t size = std::min(kRun, values.size() - start);
    T* __restrict run = values.data() + start;
    if (size == kRun && at + kRun <= payload.size() &&
        !((load<uint64_t>(in + at) | load<uint64_t>(in + at + 8)) & 0x8080808080808080)) {
      for (size_t i = 0; i < kRun; ++i) run[i] = T((in[at + i] ^ 64) - 64);
      at += kRun;
      continue;
    }
    for (size_t i = 0; i < size; ++i) {
      int64_t value = 0;
      for (size_t group = 0;; ++group) {
        if (at == payload.size()) throw Malformed("a LEB128 block has too few values");
        if (group == kLongest<T>) throw Malformed("a LEB128 value is too long");
        const int64_t byte = in[at++];
        value += (byte < 128 ? (byte ^ 64) - 64 : byte - 128) * (int64_t(1) << 7 * group);
        if (byte < 128) break;
      }
      run[i] = T(value);
      if (run[i] != value) throw Malformed("a LEB128 value is out of range");
    }
  }
  if (at != payload.size()) throw Malformed("a LEB128 block has bytes left over");
}

}  // namespace nnue::leb128
