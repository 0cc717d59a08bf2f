#include "models/markov/large/tabulated_term.hpp"

#include "models/markov/chain/reader.hpp"

namespace rootn::hmm::large {
namespace {

class ColumnReader final : public Reader {
 public:
  explicit ColumnReader(std::shared_ptr<const Matrix> table) : table_(std::move(table)) {}

  void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
    Packet column[kBlock];
    for (Index k = 0; k < table_->cols(); ++k) {
      gather(table_->data() + k * table_->rows(), lanes, t, steps, column);
      for (int s = 0; s < steps; ++s) out[s * stride + k] = column[s];
    }
  }

 private:
  std::shared_ptr<const Matrix> table_;
};

}  // namespace

std::unique_ptr<Reader> TabulatedTerm::reader(const Vector& theta, Quantity quantity) const {
  return std::make_unique<ColumnReader>(
      quantity == Quantity::derivatives ? std::make_shared<const Matrix>() : get_table(theta));
}

}  // namespace rootn::hmm::large
