#include "models/markov/chain/term.hpp"

#include "models/markov/chain/extended_exponent.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {
namespace {

class TableReader final : public Reader {
 public:
  TableReader(const RowMatrix& table, const double* codes, int width)
      : table_(table), codes_(codes), width_(width) {
    for (int k = 0; k < 2 * width && table.rows() <= 2 * kLanes; ++k)
      columns_.push_back(make_packet([&](int l) {
        return table(std::min<Index>(k % 2 * kLanes + l, table.rows() - 1), k / 2);
      }));
  }

  void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
    Packet codes[kBlock];
    simd::Integers offsets[kBlock];
    gather(codes_, lanes, t, steps, codes);
    const Packet last = broadcast(table_.rows() - 1);
    if (simd::kHasFastPermute &&
        table_.rows() <= 2 * kLanes) {  // Each column fits in two registers.
      for (int s = 0; s < steps; ++s) {
        const Packet rows = codes[s] < last ? codes[s] : last;
        for (int k = 0; k < width_; ++k)
          out[s * stride + k] = simd::permute(columns_[2 * k], columns_[2 * k + 1], rows);
      }
      return;
    }
    for (int s = 0; s < steps; ++s)
      offsets[s] =
          simd::convert_to_integers(codes[s] < last ? codes[s] : last) * int(table_.cols());
    for (int k = 0; k < width_; k += kLanes) {
      const double* table = table_.data() + k;
      const int count = width_ - k;
      for (int s = 0; s < steps; ++s) {
        Tile tile;
        for (int l = 0; l < kLanes; ++l) tile.packet[l] = simd::load(table + offsets[s][l]);
        simd::transpose(tile);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i)
          if (i < count) out[s * stride + k + i] = tile.packet[i];
      }
    }
  }

 private:
  const RowMatrix& table_;
  const double* codes_;
  int width_;
  std::vector<Packet> columns_;  // of a short table
};

class ConstantReader final : public Reader {
 public:
  explicit ConstantReader(const RowMatrix& row) : row_(row) {}

  void read(const Lanes&, Index, int steps, Packet* out, int stride) override {
    for (int s = 0; s < steps; ++s)
      for (Index k = 0; k < row_.size(); ++k) out[s * stride + k] = broadcast(row_(0, k));
  }

 private:
  const RowMatrix& row_;
};

class DensityReader final : public Reader {
 public:
  DensityReader(std::unique_ptr<Reader> logs, int width) : logs_(std::move(logs)), width_(width) {}

  void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
    logs_->read(lanes, t, steps, out, stride);
    const auto convert = [=](auto n) {
      for (int s = 0; s < steps; ++s) exponentiate(out + s * stride, n);
    };
    if (width_ == 2) return convert(std::integral_constant<int, 2>());
    if (width_ == 3) return convert(std::integral_constant<int, 3>());
    if (width_ == 4) return convert(std::integral_constant<int, 4>());
    convert(width_);
  }

 private:
  std::unique_ptr<Reader> logs_;
  int width_;
};

RowMatrix read_rows(Reader& reader, Index rows, int width, int padded_width) {
  struct {
    Index begin, length;
  } runs[kLanes];
  const Index each = (rows + kLanes - 1) / kLanes, count = (rows + each - 1) / each;
  for (Index l = 0; l < count; ++l) runs[l] = {l * each, std::min(each, rows - l * each)};
  const Lanes lanes(runs, count);
  RowMatrix table = RowMatrix::Zero(rows, padded_width);
  std::vector<Packet> block(lanes.block_at(0) * width);
  for (Index t = 0; t < each; t += kBlock) {
    reader.read(lanes, t, lanes.block_at(t), block.data(), width);
    for (int l = 0; l < count; ++l)
      for (int s = 0; s < lanes.block_at(t); ++s)
        for (int k = 0; k < width; ++k) table(lanes.row(t + s, l), k) = block[s * width + k][l];
  }
  return table;
}

int whole_packets(int width) { return (width + kLanes - 1) / kLanes * kLanes; }

}  // namespace

Matrix Term::condense(Matrix weights) const {
  if (weights.rows() == rows && !codes) return weights;
  if (!codes) return weights.colwise().sum();
  Matrix sums = Matrix::Zero(rows, outputs);
  for (Index t = 0; t < weights.rows(); ++t) {
    const Index index = row(t);
    for (int k = 0; k < outputs; ++k) sums(index, k) += weights(t, k);
  }
  return sums;
}

RowMatrix tabulate(const Term& term, const Vector& theta, Quantity quantity) {
  const int width = term.width(quantity);
  return read_rows(*term.reader(theta, quantity), term.rows, width, width);
}

EvaluatedTerm::EvaluatedTerm(const Term& term, const Vector& theta, Quantity quantity)
    : term_(term), theta_(theta), quantity_(quantity) {
  if (term.is_constant()) table_ = tabulate(term, theta, quantity);
  if (!term.codes) return;
  const int width = term.width(quantity);
  table_ = read_rows(*term.reader(theta, quantity), term.rows, width, whole_packets(width));
  if (quantity == Quantity::derivatives) return;
  DensityReader densities(term.reader(theta, quantity), width);
  densities_ = read_rows(densities, term.rows, width + 1, whole_packets(width + 1));
}

std::unique_ptr<Reader> EvaluatedTerm::reader() const {
  if (term_.is_constant()) return std::make_unique<ConstantReader>(table_);
  if (!term_.codes) return term_.reader(theta_, quantity_);
  return std::make_unique<TableReader>(table_, term_.codes, term_.width(quantity_));
}

std::unique_ptr<Reader> EvaluatedTerm::density_reader() const {
  if (!term_.codes) return std::make_unique<DensityReader>(reader(), term_.outputs);
  return std::make_unique<TableReader>(densities_, term_.codes, term_.outputs + 1);
}

}  // namespace rootn::hmm
