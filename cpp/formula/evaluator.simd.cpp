#include "formula/evaluator.hpp"

#include <algorithm>
#include <cstdint>
#include <numbers>

#include "simd/special_functions.hpp"

namespace rootn {
namespace {

using namespace simd;

namespace operation {
#define X(name, cost, value)                                                       \
  struct name##_op {                                                               \
    template <class T>                                                             \
    static EIGEN_ALWAYS_INLINE T apply([[maybe_unused]] T a, [[maybe_unused]] T b, \
                                       [[maybe_unused]] T c, [[maybe_unused]] T p, \
                                       [[maybe_unused]] T q) {                     \
      return value;                                                                \
    }                                                                              \
  };
ROOTN_OPERATIONS(X)
#undef X
}  // namespace operation

void run_scalar_code(const std::vector<Instruction>& code, double* s) {
  for (const Instruction& i : code) {
    switch (i.op) {
#define X(name, cost, value)                                                           \
  case Opcode::name:                                                                   \
    s[i.target] = operation::name##_op::apply(s[i.a], s[i.b], s[i.c], s[i.p], s[i.q]); \
    break;
      ROOTN_OPERATIONS(X)
#undef X
      default:
        s[i.target] = i.function(s[i.a], s[i.b], s[i.c]);
    }
  }
}

template <class Operation>
[[gnu::flatten]] void map_rows(double* out, const double* a, const double* b, const double* c,
                               double p, double q, int count) {
  const Packet ps = broadcast(p), qs = broadcast(q);
#pragma GCC unroll 4
  for (int i = 0; i < count; i += kLanes)
    store(out + i, Operation::apply(load(a + i), load(b + i), load(c + i), ps, qs));
}

/// `x` in the first `count` lanes, and `otherwise` in the rest.
Packet select_first_lanes(int count, Packet x, double otherwise) {
  const Packet lane = simd::get_lane_indices();
  return simd::select(simd::is_less(lane, broadcast(count)), x, broadcast(otherwise));
}

/// Lane-wise sum of term(row), with four accumulators that hide the latency of an addition.
template <class Term>
EIGEN_ALWAYS_INLINE Packet sum_rows(int count, Term term) {
  Packet s0 = broadcast(0), s1 = s0, s2 = s0, s3 = s0;
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    s0 += term(i);
    s1 += term(i + kLanes);
    s2 += term(i + 2 * kLanes);
    s3 += term(i + 3 * kLanes);
  }
  for (; i + kLanes <= count; i += kLanes) s0 += term(i);
  if (i < count) s1 += select_first_lanes(count - i, term(i), 0);
  return (s0 + s1) + (s2 + s3);
}

/// Lane-wise sum of logarithms, as the logarithm of the product of mantissas plus the exponents.
Packet sum_logs(const double* a, int count) {
  constexpr std::uint64_t kMantissa = (1ull << 52) - 1, kBias = 1023;
  Bits exponents{}, range_errors{};
  const auto extract_mantissa = [&](Packet x) {
    const Bits exponent = Bits(x) >> 52;
    exponents += exponent;
    range_errors |= (exponent - 1) | (exponent + 1);  // exceeds 11 bits unless positive and normal
    return Packet((Bits(x) & kMantissa) | kBias << 52);
  };
  Packet even = broadcast(1), odd = even;
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even *= extract_mantissa(load(a + i));
    odd *= extract_mantissa(load(a + i + kLanes));
  }
  for (; i < count; i += kLanes)
    even *= extract_mantissa(select_first_lanes(count - i, load(a + i), 1));
  if (simd::reduce_any(simd::is_less(broadcast(0), Packet((range_errors >> 11 & 1) << 62))))
    return sum_rows(count, [&](int row) { return simd::log(load(a + row)); });
  // Written into the mantissa of 2^52, a small integer reads as a double.
  const Packet powers =
      Packet(exponents | Bits(broadcast(0x1p52))) - (0x1p52 + kBias * (i / kLanes));
  return simd::log(Packet(even * odd)) + std::numbers::ln2 * powers;
}

/// The largest block for which all the tape's columns fit in an L1 cache of about 32 KiB.
int choose_block_size(const Tape& tape) {
  return tape.column_slot_count <= 14 ? 256 : tape.column_slot_count <= 40 ? 128 : 64;
}

}  // namespace

struct Evaluator::Workspace {
  std::vector<double> scalars;
  std::vector<const double*> columns;
  Vector blocks;  // one block per column slot, then kLanes per sum
  double* sums;
};

std::vector<std::unique_ptr<Evaluator::Workspace>>& Evaluator::get_workspace_pool() {
  thread_local std::vector<std::unique_ptr<Workspace>> pool;
  return pool;
}

Evaluator::Evaluator(const Tape& tape, const double* scalar_inputs)
    : tape_(tape), block_size_(choose_block_size(tape)) {
  if (auto& pool = get_workspace_pool(); pool.empty()) {
    workspace_ = std::make_unique<Workspace>();
  } else {
    workspace_ = std::move(pool.back());
    pool.pop_back();
  }
  Workspace& workspace = *workspace_;
  const Index size = Index(tape.column_slot_count) * block_size_ + tape.sums.size() * kLanes;
  if (workspace.blocks.size() < size) workspace.blocks.resize(size);
  workspace.sums = workspace.blocks.data() + Index(tape.column_slot_count) * block_size_;
  workspace.scalars = tape.scalars;
  workspace.columns.resize(tape.column_slot_count);
  for (int k = 0; k < tape.column_slot_count; ++k)
    workspace.columns[k] = workspace.blocks.data() + Index(k) * block_size_;
  set_inputs(scalar_inputs);
}

Evaluator::Evaluator(Evaluator&&) noexcept = default;

Evaluator::~Evaluator() {
  if (workspace_) get_workspace_pool().push_back(std::move(workspace_));
}

void Evaluator::set_inputs(const double* scalar_inputs) {
  std::copy_n(scalar_inputs, tape_.scalar_input_count, workspace_->scalars.data());
  run_scalar_code(tape_.prologue, workspace_->scalars.data());
  std::fill_n(workspace_->sums, tape_.sums.size() * kLanes, 0.0);
}

void Evaluator::run_block(const double* const* columns, Index begin, int count) {
  const double* s = workspace_->scalars.data();
  const double** slots = workspace_->columns.data();
  double* const blocks = workspace_->blocks.data();
  double* const sums = workspace_->sums;
  const int block_size = block_size_;
  // A load that spans two cache lines costs double, so a long tape works on an aligned copy.
  const bool should_align = std::ssize(tape_.row_code) > 6 * tape_.column_input_count;
  for (int k = 0; k < tape_.column_input_count; ++k) {
    slots[k] = columns[k] + begin;
    if (count % kLanes) {  // Whole packets would read past the end: pad a copy.
      double* copy = blocks + Index(k) * block_size;
      store(copy + count - count % kLanes, broadcast(slots[k][count - 1]));
      std::copy_n(slots[k], count, copy);
      slots[k] = copy;
    } else if (should_align && reinterpret_cast<std::uintptr_t>(slots[k]) % sizeof(Packet)) {
      double* copy = blocks + Index(k) * block_size;
      for (int row = 0; row < count; row += kLanes) store(copy + row, load(slots[k] + row));
      slots[k] = copy;
    }
  }
  for (const Instruction& i : tape_.row_code) {
    const double *a = slots[i.a], *b = slots[i.b], *c = slots[i.c];
    const auto out = [&] { return blocks + Index(i.target) * block_size; };
    const auto add = [&](Packet x) {
      store(sums + i.target * kLanes, load(sums + i.target * kLanes) + x);
    };
    switch (i.op) {
#define X(name, cost, value)                                               \
  case Opcode::name:                                                       \
    map_rows<operation::name##_op>(out(), a, b, c, s[i.p], s[i.q], count); \
    break;
      ROOTN_OPERATIONS(X)
#undef X
      case Opcode::special:
        for (int row = 0; row < count; ++row) out()[row] = i.function(a[row], b[row], c[row]);
        for (int row = count; row % kLanes; ++row) out()[row] = out()[count - 1];
        break;
      case Opcode::sum:
        add(sum_rows(count, [=](int r) { return load(a + r); }));
        break;
      case Opcode::dot:
        add(sum_rows(count, [=](int r) { return load(a + r) * load(b + r); }));
        break;
      case Opcode::dot3:
        add(sum_rows(count, [=](int r) { return load(a + r) * load(b + r) * load(c + r); }));
        break;
      case Opcode::sum_log:
        add(sum_logs(a, count));
        break;
    }
  }
}

const double* Evaluator::get_row_output(int k) const {
  return workspace_->columns[tape_.row_outputs[k]];
}

void Evaluator::add_sums(double* sums) const {
  for (std::size_t k = 0; k < tape_.sums.size(); ++k)
    sums[k] += simd::reduce_sum(load(workspace_->sums + k * kLanes));
}

void Evaluator::run_epilogue(double* outputs, const double* sums) {
  double* s = workspace_->scalars.data();
  for (std::size_t k = 0; k < tape_.sums.size(); ++k)
    s[tape_.sums[k]] = sums ? sums[k] : simd::reduce_sum(load(workspace_->sums + k * kLanes));
  run_scalar_code(tape_.epilogue, s);
  for (const int slots : tape_.scalar_outputs) *outputs++ = s[slots];
}

}  // namespace rootn
