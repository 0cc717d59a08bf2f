#include "formula/lane_evaluator.hpp"

#include <algorithm>

#include "simd/special_functions.hpp"

namespace rootn {
namespace {

using namespace simd;
using T = Packet;

constexpr Index kBlockSize = 32;

/// One elementwise instruction on `count` packets.
[[gnu::flatten]] void apply_instruction(const Instruction& instruction, T* out, const T* as,
                                        const T* bs, const T* cs, const T& factor, const T& offset,
                                        Index count) {
  const T p = factor, q = offset;
  switch (instruction.op) {
#define X(name, cost, value)                                    \
  case Opcode::name:                                            \
    for (Index i = 0; i < count; ++i) {                         \
      [[maybe_unused]] const T a = as[i], b = bs[i], c = cs[i]; \
      out[i] = value;                                           \
    }                                                           \
    break;
    ROOTN_OPERATIONS(X)
#undef X
    default:
      for (Index i = 0; i < count; ++i)
        for (int k = 0; k < kLanes; ++k)
          out[i][k] = instruction.function(as[i][k], bs[i][k], cs[i][k]);
  }
}

void run_scalar_code(const std::vector<Instruction>& code, T* s) {
  for (const Instruction& i : code)
    apply_instruction(i, s + i.target, s + i.a, s + i.b, s + i.c, s[i.p], s[i.q], 1);
}

T accumulate_rows(Opcode op, T sum, const T* a, const T* b, const T* c, const T* row_masks,
                  Index count) {
  const auto add = [&](auto term) {
    for (Index i = 0; i < count; ++i) sum += simd::bitwise_and(row_masks[i], T(term(i)));
    return sum;
  };
  if (op == Opcode::sum) return add([=](Index i) { return a[i]; });
  if (op == Opcode::dot) return add([=](Index i) { return a[i] * b[i]; });
  if (op == Opcode::dot3) return add([=](Index i) { return a[i] * b[i] * c[i]; });
  return add([=](Index i) { return simd::log(a[i]); });
}

}  // namespace

void evaluate_lanes(const Tape& tape, const T* inputs, LaneTable& table, T* outputs) {
  thread_local std::vector<T> memory;
  thread_local std::vector<T*> slots;
  const std::size_t size = tape.scalars.size() + tape.column_slot_count * kBlockSize;
  if (memory.size() < size) memory.resize(size);
  slots.resize(tape.column_slot_count);
  T *const s = memory.data(), **const slot = slots.data();
  for (int k = 0; k < tape.column_slot_count; ++k)
    slot[k] = s + tape.scalars.size() + k * kBlockSize;
  std::ranges::transform(tape.scalars, s, [](double x) { return broadcast<T>(x); });
  std::copy_n(inputs, tape.scalar_input_count, s);

  run_scalar_code(tape.prologue, s);
  for (Index begin = 0; begin < table.rows; begin += kBlockSize) {
    const Index count = std::min(kBlockSize, table.rows - begin);
    for (int k = 0; k < tape.column_input_count; ++k) slot[k] = table.get_column(k) + begin;
    for (const Instruction& i : tape.row_code) {
      if (i.op <= Opcode::special) {
        apply_instruction(i, slot[i.target], slot[i.a], slot[i.b], slot[i.c], s[i.p], s[i.q],
                          count);
      } else {
        T& sum = s[tape.sums[i.target]];
        sum = accumulate_rows(i.op, sum, slot[i.a], slot[i.b], slot[i.c], &table.row_masks[begin],
                              count);
      }
    }
    for (std::size_t k = 0; k < tape.row_outputs.size(); ++k)
      std::copy_n(slot[tape.row_outputs[k]], count,
                  table.get_column(tape.column_input_count + k) + begin);
  }
  run_scalar_code(tape.epilogue, s);
  for (const int k : tape.scalar_outputs) *outputs++ = s[k];
}

}  // namespace rootn
