// Indexes the distinct rows of a table, in order of first appearance.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/types.hpp"

namespace rootn {

/// A hash table of keys of a few doubles each, compared bit by bit.
class UniqueRowIndex {
 public:
  explicit UniqueRowIndex(int width) : width_(width), slots_(1024, -1) {}

  int size() const { return size_; }
  const double* get_key(int index) const { return &keys_[Index(index) * width_]; }

  /// The key's index. A new key gets the next index.
  int find_or_insert(const double* key) {
    int& slot = find_slot(key);
    if (slot >= 0) return slot;
    keys_.insert(keys_.end(), key, key + width_);
    slot = size_++;
    if (4 * std::size_t(size_) > slots_.size()) {
      slots_.assign(2 * slots_.size(), -1);
      for (int k = 0; k < size_; ++k) find_slot(this->get_key(k)) = k;
    }
    return size_ - 1;
  }

 private:
  static std::uint64_t get_bits(double x) { return std::bit_cast<std::uint64_t>(x); }

  int& find_slot(const double* key) {
    std::uint64_t hash = 0;
    for (int j = 0; j < width_; ++j) {
      hash ^= get_bits(key[j]);
      hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    for (hash >>= 32;; ++hash) {
      int& slot = slots_[hash & (slots_.size() - 1)];
      if (slot < 0) return slot;
      std::uint64_t differences = 0;
      for (int j = 0; j < width_; ++j) differences |= get_bits(get_key(slot)[j]) ^ get_bits(key[j]);
      if (!differences) return slot;
    }
  }

  int width_, size_ = 0;
  std::vector<int> slots_;
  std::vector<double> keys_;
};

}  // namespace rootn
