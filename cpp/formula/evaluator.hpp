// The tape interpreter. Each instruction acts on a block of rows that stays in the L1 cache.
#pragma once

#include <memory>
#include <vector>

#include "base/types.hpp"
#include "formula/tape.hpp"

namespace rootn {

/// Runs one tape on one thread. Its workspace comes from a pool, so it is cheap to construct.
class Evaluator {
 public:
  static constexpr int kMaxBlockSize = 256;

  Evaluator(const Tape& tape, const double* scalar_inputs);
  Evaluator(Evaluator&&) noexcept;
  ~Evaluator();

  /// Sets the scalar inputs, runs the prologue and clears the sums.
  void set_inputs(const double* scalar_inputs);

  /// The maximum `count` of `run_block`: a power of two from 64 to kMaxBlock.
  int get_block_size() const { return block_size_; }

  /// Evaluates rows [begin, begin + count) of the columns, and adds them to the sums.
  void run_block(const double* const* columns, Index begin, int count);

  /// Output k on the rows of the last `run_block`, readable up to a whole number of SIMD lanes.
  const double* get_row_output(int k) const;

  /// Adds the sums over the rows run since `set_inputs` to `sums`.
  void add_sums(double* sums) const;

  /// Runs the epilogue and writes the scalar outputs. If `sums` is null, it uses its own.
  void run_epilogue(double* outputs, const double* sums = nullptr);

 private:
  struct Workspace;
  static std::vector<std::unique_ptr<Workspace>>& get_workspace_pool();

  const Tape& tape_;
  int block_size_;
  std::unique_ptr<Workspace> workspace_;
};

}  // namespace rootn
