#include "bindings/common.hpp"
#include "models/markov/continuous/likelihood.hpp"
#include "models/markov/continuous/step_term.hpp"

namespace rootn {

void bind_continuous(py::module_ m) {
  using namespace hmm;

  // The codes are not converted, so that the array kept alive is the one in use.
  m.def(
      "create_step_term",
      [](int state_count, const Matrix& edge_table, const Matrix& entry_table,
         std::shared_ptr<const Term> rates, Vector durations, Vector kinds, Matrix sources,
         const std::optional<Array>& codes) {
        const Index rows = durations.size();
        require(rows && kinds.size() == rows && sources.rows() == rows && !rates->codes &&
                    (rates->rows == 1 || rates->rows == rows) &&
                    rates->outputs == edge_table.rows() && edge_table.cols() == 4 &&
                    entry_table.cols() == 2,
                "the tables do not match");
        const auto read_state = [&](double state) {
          require(state >= 0 && state < state_count, "no such state");
          return int(state);
        };
        std::vector<Edge> edges;
        for (Index r = 0; r < edge_table.rows(); ++r)
          edges.push_back({read_state(edge_table(r, 0)), read_state(edge_table(r, 1)),
                           edge_table(r, 2) != 0, edge_table(r, 3) != 0});
        std::vector<Entry> entries;
        for (Index e = 0; e < entry_table.rows(); ++e)
          entries.push_back({read_state(entry_table(e, 0)), read_state(entry_table(e, 1))});
        return create_step_term(state_count, std::move(edges), std::move(entries), std::move(rates),
                                {std::move(durations), std::move(kinds), std::move(sources)},
                                codes ? codes->data() : nullptr);
      },
      "state_count"_a, "edges"_a, "entries"_a, "rates"_a, "durations"_a, "kinds"_a, "sources"_a,
      "codes"_a.noconvert(), py::keep_alive<0, 4>(), py::keep_alive<0, 8>());

  m.def("differentiate_term", [](const Term& term, const Vector& theta, const Matrix& weights) {
    require(weights.rows() == term.rows && weights.cols() == term.outputs, "wrong shape");
    Vector gradient = Vector::Zero(theta.size());
    Matrix hessian = Matrix::Zero(theta.size(), theta.size());
    term.add_derivatives(theta, weights, gradient, &hessian);
    return std::pair(gradient, hessian);
  });

  m.def("search_from_starts", [](const Contrast& contrast, const FeasibleSet& feasible_set,
                                 const RowMatrix& starts, int min_starts) {
    require(starts.rows() && starts.cols() == contrast.size(), "wrong shape");
    const ScopedGilRelease released;
    return search_from_starts(contrast, feasible_set, starts, min_starts).theta;
  });

  m.def(
      "create_likelihood",
      [](std::shared_ptr<const Chain> chain,
         std::shared_ptr<const SearchHints> hints) -> std::shared_ptr<ChainContrast> {
        require(dynamic_cast<const FormulaTerm*>(chain->emission.get()), "formulas are needed");
        return std::make_shared<ContinuousLikelihood>(Model{chain, hints});
      },
      py::keep_alive<0, 1>());
}

}  // namespace rootn
