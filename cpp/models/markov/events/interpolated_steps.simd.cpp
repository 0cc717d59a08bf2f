#include "models/markov/events/interpolated_steps.hpp"

#include <atomic>
#include <map>
#include <numbers>

#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {
namespace {

/// The nodes of an octave. They interpolate e^{-x} to within 1e-18 and 1e-5.
constexpr int kExactNodeCount = 24, kScreeningNodeCount = 6;
/// The error is relative to an entry's largest value in an octave. If that exceeds the smallest by
/// more than this factor, exact steps are not interpolated.
constexpr double kMaxOctaveRange = 1e4;
/// With fewer gaps for each node, interpolation saves too little.
constexpr Index kMinGapsPerNode = 2;

/// Where each gap lies among the nodes. A gap that is itself a node has the position -1.
struct NodeLayout {
  NodeLayout(const Gaps& gaps, int node_count) : positions(gaps.lengths.size()) {
    for (int m = 0; m < node_count; ++m)
      abscissas.push_back(-std::cos(std::numbers::pi * m / (node_count - 1)));
    struct Octave {
      double shortest = kInfinity, longest = 0;
      Index gap_count = 0, first_node = -1;
    };
    std::map<std::pair<double, int>, Octave> octaves;
    const auto find_octave = [&](Index t) -> Octave& {
      return octaves[{gaps.events[t], std::ilogb(gaps.lengths[t])}];
    };
    for (Index t = 0; t < positions.size(); ++t) {
      Octave& octave = find_octave(t);
      octave.shortest = std::min(octave.shortest, gaps.lengths[t]);
      octave.longest = std::max(octave.longest, gaps.lengths[t]);
      ++octave.gap_count;
    }
    for (Index t = 0; t < positions.size(); ++t) {
      Octave& octave = find_octave(t);
      const double width = octave.longest - octave.shortest;
      const bool is_node = octave.gap_count <= node_count || !width;
      if (octave.first_node < 0 || (is_node && width)) {
        octave.first_node = lengths.size();
        if (!is_node) octave_starts.push_back(octave.first_node);
        for (int m = 0; !is_node && m < node_count - 1; ++m)
          lengths.push_back(octave.shortest + width * (abscissas[m] + 1) / 2);
        lengths.push_back(is_node ? gaps.lengths[t] : octave.longest);
        events.resize(lengths.size(), gaps.events[t]);
      }
      first_nodes.push_back(octave.first_node);
      positions[t] = is_node ? -1 : 2 * (gaps.lengths[t] - octave.shortest) / width - 1;
    }
  }

  std::vector<double> abscissas;        // in [-1, 1]
  std::vector<double> lengths, events;  // of the nodes
  std::vector<Index> octave_starts;     // the first node of each interpolated octave
  std::vector<Index> first_nodes;       // by gap
  Vector positions;                     // by gap, in [-1, 1]
};

class InterpolatedSteps final : public Term {
 public:
  InterpolatedSteps(std::shared_ptr<const Term> exact_steps, std::shared_ptr<const Term> node_steps,
                    NodeLayout layout)
      : Term(*exact_steps),
        exact_steps_(std::move(exact_steps)),
        node_steps_(std::move(node_steps)),
        layout_(std::move(layout)),
        node_count_(layout_.abscissas.size()),
        normalizers_(node_count_, 1) {
    for (int m = 0; m < node_count_; ++m)
      for (int k = 0; k < node_count_; ++k)
        if (k != m) normalizers_[m] /= layout_.abscissas[m] - layout_.abscissas[k];
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    if (!get_table(theta, Quantity::values)->is_accurate)
      return exact_steps_->reader(theta, quantity);
    return std::make_unique<NodeReader>(*this, get_table(theta, quantity), quantity);
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    if (!get_table(theta, Quantity::values)->is_accurate)
      return exact_steps_->add_derivatives(theta, weights, gradient, hessian);
    const Index stride = round_up(outputs);
    std::vector<double> sums((node_steps_->rows + node_count_) * stride), row(stride);
    Packet basis[kExactNodeCount];
    for (Index t = 0; t < rows; t += kLanes) {
      compute_basis([&](int l) { return std::min(t + l, rows - 1); }, basis);
      for (int l = 0; l < kLanes && t + l < rows; ++l) {
        for (int k = 0; k < outputs; ++k) row[k] = weights(t + l, k);
        for (Index k = 0; k < stride; k += kLanes) {
          const Packet weight = simd::load(&row[k]);
          double* sum = &sums[layout_.first_nodes[t + l] * stride + k];
          for (int m = 0; m < node_count_; ++m, sum += stride)
            simd::store(sum, simd::load(sum) + basis[m][l] * weight);
        }
      }
    }
    Matrix node_weights(node_steps_->rows, outputs);
    for (Index r = 0; r < node_weights.rows(); ++r)
      for (int k = 0; k < outputs; ++k) node_weights(r, k) = sums[r * stride + k];
    node_steps_->add_derivatives(theta, node_weights, gradient, hessian);
  }

 private:
  /// A quantity at the nodes, by rows. Zeros pad each row to whole packets, and follow the last.
  struct NodeTable {
    std::uint64_t term_id;
    Vector theta;
    std::vector<double> cells;
    bool is_accurate;
  };

  struct NodeReader final : Reader {
    NodeReader(const InterpolatedSteps& steps, std::shared_ptr<const NodeTable> node_table,
               Quantity quantity)
        : term(steps),
          table(std::move(node_table)),
          width(term.width(quantity)),
          minimum(quantity == Quantity::derivatives ? -kInfinity : 0) {}

    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      const Index row_size = round_up(width);
      const int node_count = term.node_count_;
      const Packet floor = broadcast(minimum);
      Packet basis[kExactNodeCount];
      for (int s = 0; s < steps; ++s, out += stride) {
        term.compute_basis([&](int l) { return lanes.row(t + s, l); }, basis);
        const double *nodes[kLanes], *factors = reinterpret_cast<const double*>(basis);
        for (int l = 0; l < kLanes; ++l)
          nodes[l] = &table->cells[term.layout_.first_nodes[lanes.row(t + s, l)] * row_size];
        for (int k = 0; k < width; k += kLanes) {
          Tile tile;
          for (int l = 0; l < kLanes; ++l) tile.packet[l] = broadcast(0);
          for (int m = 0; m < node_count; ++m)
            for (int l = 0; l < kLanes; ++l)
              tile.packet[l] += factors[m * kLanes + l] * simd::load(nodes[l] + m * row_size + k);
          simd::transpose(tile);
          for (int i = 0; i < kLanes; ++i)
            if (k + i < width) out[k + i] = tile.packet[i] < floor ? floor : tile.packet[i];
        }
      }
    }

    const InterpolatedSteps& term;
    const std::shared_ptr<const NodeTable> table;
    const int width;
    const double minimum;
  };

  static Index round_up(Index width) { return (width + kLanes - 1) / kLanes * kLanes; }

  /// The Lagrange polynomials at the gaps get_row(0), ..., get_row(kLanes - 1).
  template <class GetRow>
  void compute_basis(GetRow get_row, Packet* basis) const {
    const Packet x = make_packet([&](int l) { return layout_.positions[get_row(l)]; });
    Packet before = broadcast(1), after = before;
    for (int m = 0; m < node_count_; ++m)
      basis[m] = before * normalizers_[m], before *= x - layout_.abscissas[m];
    for (int m = node_count_; m--;) basis[m] *= after, after *= x - layout_.abscissas[m];
  }

  /// One evaluation of H creates many readers, so each thread keeps its last tables.
  std::shared_ptr<const NodeTable> get_table(const Vector& theta, Quantity quantity) const {
    thread_local std::shared_ptr<const NodeTable> tables[2];
    auto& cached = tables[quantity == Quantity::derivatives];
    if (cached && cached->term_id == id_ && cached->theta == theta) return cached;
    const RowMatrix values = tabulate(*node_steps_, theta, quantity);
    const Index stride = round_up(values.cols());
    NodeTable table{id_, theta, std::vector<double>((values.rows() + node_count_) * stride), true};
    for (Index r = 0; r < values.rows(); ++r)
      std::copy_n(&values(r, 0), values.cols(), &table.cells[r * stride]);
    if (quantity != Quantity::derivatives && node_count_ == kExactNodeCount)
      for (const Index first : layout_.octave_starts)
        for (Index k = 0; k < values.cols(); ++k) {
          double smallest = kInfinity, largest = 0;
          for (Index r = first; r < first + node_count_; ++r)
            smallest = std::min(smallest, values(r, k)), largest = std::max(largest, values(r, k));
          table.is_accurate &= largest <= kMaxOctaveRange * smallest;
        }
    return cached = std::make_shared<const NodeTable>(std::move(table));
  }

  inline static std::atomic<std::uint64_t> next_id_ = 0;
  const std::uint64_t id_ = next_id_++;
  const std::shared_ptr<const Term> exact_steps_, node_steps_;
  const NodeLayout layout_;
  const int node_count_;
  std::vector<double> normalizers_;
};

}  // namespace

std::shared_ptr<const Term> interpolate_steps(std::shared_ptr<const Term> exact_steps,
                                              const Gaps& gaps, const StepsFactory& create_steps,
                                              StepAccuracy accuracy) {
  NodeLayout layout(gaps, accuracy == StepAccuracy::exact ? kExactNodeCount : kScreeningNodeCount);
  const Index count = layout.lengths.size();
  if (kMinGapsPerNode * count > exact_steps->rows) return exact_steps;
  auto node_steps = create_steps(
      {Vector::Map(layout.lengths.data(), count), Vector::Map(layout.events.data(), count)});
  return std::make_shared<InterpolatedSteps>(std::move(exact_steps), std::move(node_steps),
                                             std::move(layout));
}

}  // namespace rootn::hmm
