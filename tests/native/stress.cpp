// Runs the stream with several numbers of workers, for the sanitizers. Usage: stress FILE.binpack
#include <cstdio>

#include "features.h"
#include "loader/stream.h"

using namespace nnue;

namespace {

uint64_t digest(const DataFile& file, size_t workers, size_t batch_size) {
  Source source{{}, 3};
  for (const Chunk& chunk : file.index()) source.chunks.push_back({chunk, 0});
  Filter filter{true, true, true, true};
  filter.keep_by_pieces.fill(0.5);
  const Features features =
      batch_size < 100 ? test_features(10, {"Full_Threats_19"}) : test_features(11, {});
  const size_t words = Batch(features, nullptr, batch_size).bytes / 8;
  std::vector<std::vector<uint64_t>> buffers(6, std::vector<uint64_t>(words));
  Stream stream({file}, {{source}, 1, 0, 1}, filter, features, batch_size, {2, 5}, workers);
  for (auto& buffer : buffers) stream.submit(reinterpret_cast<uint8_t*>(buffer.data()));
  uint64_t hash = 0;
  for (size_t i = 0; i < 60; ++i) {
    while (!stream.take(0.001)) stream.take_damage();
    auto& buffer = buffers[i % buffers.size()];
    for (const uint64_t word : buffer) hash = mix(hash ^ word);
    stream.submit(reinterpret_cast<uint8_t*>(buffer.data()));
  }
  return hash;  // closes the stream with work under way
}

}  // namespace

int main(int, char** arguments) {
  const DataFile file(arguments[1], Format::kBinpack);
  for (const size_t batch_size : {1, 77, 5000}) {
    const uint64_t expected = digest(file, 1, batch_size);
    for (const size_t workers : {2, 5, 16}) {
      if (digest(file, workers, batch_size) != expected) return std::puts("streams differ"), 1;
    }
  }
  std::puts("streams agree");
}
