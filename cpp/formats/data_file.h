// A data file of any format, as chunks of about 1 MiB that can each be decoded on their own.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/bin.h"
#include "formats/binpack.h"
#include "formats/bullet.h"
#include "formats/marlin.h"
#include "formats/plain.h"
#include "formats/viri.h"

namespace nnue {

struct Chunk {
  uint64_t offset, length;
  uint64_t fingerprint;  // from the length and both ends, so copies of a chunk share it
};

// For the formats whose records stand alone, bulletformat aside. Reads the one at `offset` and
// moves past it; false at the end. Throws Malformed.
bool read_record(Format format, Bytes payload, size_t& offset, Record& record);

// Calls visit(record, is_stem). The payload needs binpack::kReadAhead readable bytes after it.
template <class Visit>
[[gnu::always_inline]] inline void decode(Format format, Bytes payload, Visit&& visit) {
  if (format == Format::kBinpack) return binpack::decode(payload, visit, [](size_t) {});
  if (format == Format::kBullet) return bullet::decode(payload, visit);
  if (format == Format::kViri) return viri::decode(payload, visit);
  Record record;
  for (size_t offset = 0; read_record(format, payload, offset, record);) visit(record, true);
}

// Holds no descriptor between calls, so a data set may have more files than a process may open.
// Every InputError names the file and the place.
class DataFile {
 public:
  DataFile(std::filesystem::path path, Format format) : path_(std::move(path)), format_(format) {}

  // Reads a few bytes for each chunk, and finds truncation.
  std::vector<Chunk> index() const;

  // These two need no index, and give no fingerprint. The first takes the offset at which another
  // chunk ends, or 0. The second takes any, and finds a chunk soon after it, or else the first.
  Chunk chunk_at(uint64_t offset) const;
  Chunk chunk_near(uint64_t offset) const;

  // Calls use(format, payload), and locates any Malformed that it throws.
  template <class Use>
  void read(const Chunk& chunk, Use&& use) const {
    const Bytes payload = load_chunk(chunk);
    try {
      use(format_, payload);
    } catch (const Malformed& error) {
      reject(error.what(), chunk.offset + error.offset);
    }
  }

 private:
  // Valid until this thread's next call.
  Bytes load_chunk(const Chunk& chunk) const;
  [[noreturn]] void reject(const std::string& cause, uint64_t offset) const;

  std::filesystem::path path_;
  Format format_;
};

// Encodes records in any format that is writable.
class DataWriter {
 public:
  // With `full_chunk` beyond reach, a .binpack's chains stay in `chains().payload()`.
  explicit DataWriter(Format format, size_t full_chunk = binpack::kFullChunk);
  // False if the record is left out: without moves there is no game for an unscored one to keep
  // whole, and other trainers would learn its score. Throws Malformed.
  bool write(std::string& out, const Record& record);
  void end_game(std::string& out) { binpack_.break_chain(), viri_.end_game(out); }
  void finish(std::string& out) { binpack_.finish(out), viri_.end_game(out); }
  binpack::Writer& chains() { return binpack_; }

 private:
  Format format_;
  binpack::Writer binpack_;
  viri::Writer viri_;
};

}  // namespace nnue
