#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace nnue {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::span<const uint8_t>;

template <class T>
[[gnu::always_inline]] inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
[[gnu::always_inline]] inline void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
void append(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline uint16_t load_big16(const uint8_t* from) { return __builtin_bswap16(load<uint16_t>(from)); }
inline uint64_t load_big64(const uint8_t* from) { return __builtin_bswap64(load<uint64_t>(from)); }

}  // namespace nnue
