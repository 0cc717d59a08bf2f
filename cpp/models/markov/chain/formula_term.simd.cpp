#include "models/markov/chain/formula_term.hpp"

#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {

class FormulaTerm::TapeReader final : public Reader {
 public:
  TapeReader(const FormulaTerm& term, const Vector& theta, Quantity quantity)
      : term_(term),
        quantity_(quantity),
        gathered_(new Packet[term.table_.columns.size() * kBlock]) {
    evaluators_.reserve(term.parts_.size());
    for (const Part& part : term.parts_)
      evaluators_.emplace_back(tape(part), term.inputs(part, theta));
    for (std::size_t c = 0; c < term.table_.columns.size(); ++c)
      columns_.push_back(reinterpret_cast<const double*>(&gathered_[c * kBlock]));
  }

  void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
    for (std::size_t c = 0; c < columns_.size(); ++c)
      gather(term_.table_.columns[c], term_.stride_, lanes, t, steps, &gathered_[c * kBlock]);
    for (std::size_t k = 0; k < evaluators_.size(); ++k) {
      const Part& part = term_.parts_[k];
      Evaluator& evaluator = evaluators_[k];
      const int max_count = evaluator.get_block_size() / kLanes,
                outputs = tape(part).row_outputs.size();
      Packet* target = out;
      for (int first = 0; first < steps; first += max_count) {
        const int count = std::min(max_count, steps - first);
        evaluator.run_block(columns_.data(), first * kLanes, count * kLanes);
        target = out;
        for (int i = 0; i < outputs; ++i) {
          if (quantity_ == Quantity::derivatives &&
              !term_.is_free(part.inputs[part.formulas->pattern[i].parameter]))
            continue;
          const double* from = evaluator.get_row_output(i);
          for (int s = 0; s < count; ++s)
            target[(first + s) * stride] = simd::load(from + s * kLanes);
          ++target;
        }
      }
      out = target;
    }
  }

 private:
  const Tape& tape(const Part& part) const {
    const Formulas& f = *part.formulas;
    return quantity_ == Quantity::values   ? f.values
           : quantity_ == Quantity::lifted ? f.lifted
                                           : f.derivatives;
  }

  const FormulaTerm& term_;
  Quantity quantity_;
  std::vector<Evaluator> evaluators_;
  std::unique_ptr<Packet[]> gathered_;
  std::vector<const double*> columns_;
};

std::unique_ptr<Reader> FormulaTerm::reader(const Vector& theta, Quantity quantity) const {
  return std::make_unique<TapeReader>(*this, theta, quantity);
}

}  // namespace rootn::hmm
