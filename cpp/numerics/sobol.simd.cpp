#include "numerics/sobol.hpp"

#include <array>
#include <bit>

#include <boost/random/splitmix64.hpp>
#include <vector>

namespace rootn {
namespace {

using Word = std::uint32_t;

Word reverse_bits(Word x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  x = (x & 0x00ff00ff) << 8 | (x >> 8 & 0x00ff00ff);
  return x << 16 | x >> 16;
}

}  // namespace

void generate_sobol(std::uint64_t seed, int coordinate, Word begin, int count, double* output) {
  std::array<Word, 32> directions = get_sobol_directions(coordinate);
  for (Word& direction : directions) direction = reverse_bits(direction);
  Word x = 0;
  for (int k = 0; k < 31; ++k)
    if ((begin ^ begin >> 1) >> k & 1) x ^= directions[k];
  std::vector<Word> words(count);
  for (int i = 0; i < count; ++i) {
    words[i] = x;
    x ^= directions[std::countr_one(begin + i)];
  }

  // Sums and products let each bit change only the higher ones. On reversed digits, that is
  // Owen's scrambling.
  boost::random::splitmix64 random(seed * kMaxSobolDimension + coordinate);
  std::array<Word, 8> key;
  for (Word& word : key) word = random() >> 32;
  for (int i = 0; i < count; ++i) {
    Word v = words[i];
    for (int k = 0; k < 8; k += 2) v += key[k], v ^= v * (key[k + 1] << 1);
    output[i] = (std::int32_t(reverse_bits(v) >> 1) + 0.5) * 0x1p-31;
  }
}

}  // namespace rootn
