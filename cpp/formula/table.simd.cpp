#include "formula/table.hpp"

#include "base/parallel.hpp"

namespace rootn {

bool copy_column(const double* source, double* destination, Index rows) {
  constexpr Index kRowsPerTask = 1 << 18;  // one huge page
  constexpr Index kRowsPerCopy = 1024;     // still in the L1 cache for the check
  std::atomic<bool> is_finite = true;
  parallel_for((rows + kRowsPerTask - 1) / kRowsPerTask, 20.0 * rows, [&](Index task) {
    for (Index i = task * kRowsPerTask; i < std::min(rows, (task + 1) * kRowsPerTask);
         i += kRowsPerCopy) {
      auto part = Vector::Map(destination + i, std::min(kRowsPerCopy, rows - i));
      part = Vector::Map(source + i, part.size());
      if (std::isnan((0 * part).sum())) is_finite = false;
    }
  });
  return is_finite;
}

}  // namespace rootn
