#include "bindings/common.hpp"
#include "models/markov/chain/column_summary.hpp"
#include "models/markov/chain/stationary.hpp"
#include "models/markov/hmm/likelihood.hpp"
#include "models/markov/recursions/paths.hpp"
#include "models/markov/recursions/posterior.hpp"

namespace rootn {
namespace {

using Pairs = std::vector<std::pair<int, int>>;
using Integers = py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>;
using Strided = py::array_t<double, 0>;
using SharedTerm = std::shared_ptr<const hmm::Term>;

template <class Pair>
std::vector<Pair> convert(const Pairs& pairs) {
  std::vector<Pair> result;
  for (const auto& [a, b] : pairs) result.push_back({a, b});
  return result;
}

void bind_terms(py::module_ m) {
  using namespace hmm;
  py::class_<Totals>(m, "Totals").def(py::init<Tape, Pairs>());
  py::classh<Formulas>(m, "Formulas")
      .def(py::init([](const Tape& values) {
        Formulas formulas{};
        formulas.values = values;
        return formulas;
      }))
      .def(py::init([](const std::vector<Tape>& t, const Pairs& pattern,
                       const std::vector<Totals>& sums, bool exact) {
        require(t.size() == 6 && sums.size() == 4, "six tapes and four totals are needed");
        return Formulas{t[0],    t[1],    t[2],    convert<JacobianNonzero>(pattern),
                        sums[0], sums[1], sums[2], sums[3],
                        t[3],    exact,   t[4],    t[5]};
      }));

  py::classh<Term>(m, "Term")
      .def("values", [](const Term& term,
                        const Vector& theta) { return tabulate(term, theta, Quantity::values); })
      .def("jacobian", [](const Term& term, const Vector& theta) {
        const RowMatrix derivatives = tabulate(term, theta, Quantity::derivatives);
        Array jacobian({term.rows, Index(term.outputs), theta.size()});
        std::fill_n(jacobian.mutable_data(), jacobian.size(), 0);
        for (Index r = 0; r < term.rows; ++r)
          for (Index s = 0; const auto [k, q] : term.derivatives)
            jacobian.mutable_at(r, k, q) = derivatives(r, s++);
        return jacobian;
      });

  // The arrays are not converted, so that those kept alive are the ones in use.
  using Uses = std::vector<std::pair<std::shared_ptr<const Formulas>, std::vector<int>>>;
  py::classh<FormulaTerm, Term>(m, "FormulaTerm")
      .def(py::init([](const Uses& uses, Index parameters, const Vector& constants,
                       const std::vector<Strided>& columns, const std::optional<Array>& codes) {
             std::vector<Part> parts;
             for (const auto& [formulas, inputs] : uses) {
               require(formulas->values.scalar_input_count == std::ssize(inputs) &&
                           formulas->values.column_input_count == std::ssize(columns),
                       "the formulas do not match their inputs");
               for (const int k : inputs)
                 require(k >= 0 && k < parameters + constants.size(), "an input is out of range");
               parts.push_back({formulas, inputs, 0});
             }
             Table table{{}, columns.empty() ? 1 : columns[0].size()};
             const Index bytes = table.rows > 1 ? columns[0].strides(0) : sizeof(double);
             for (const Strided& column : columns) {
               require(column.ndim() == 1 && column.size() == table.rows &&
                           (table.rows == 1 || column.strides(0) == bytes),
                       "the columns must have the same length and stride");
               table.columns.push_back(column.data());
             }
             return std::make_unique<FormulaTerm>(std::move(parts), parameters, constants, table,
                                                  codes ? codes->data() : nullptr,
                                                  bytes / Index(sizeof(double)));
           }),
           "parts"_a, "parameters"_a, "constants"_a, "columns"_a.noconvert(), "codes"_a.noconvert(),
           py::keep_alive<1, 5>(), py::keep_alive<1, 6>());
}

std::unique_ptr<hmm::Chain> make_chain(Index parameters, SharedTerm emission, SharedTerm transition,
                                       const Integers& pairs, SharedTerm start, bool stationary,
                                       const Integers& bounds) {
  std::vector<Index> offsets(bounds.data(), bounds.data() + bounds.size());
  require(offsets.size() > 1 && offsets[0] == 0 &&
              std::ranges::adjacent_find(offsets, std::ranges::greater_equal()) == offsets.end(),
          "the offsets must increase from 0");
  const int n = emission->outputs;
  std::vector<hmm::Entry> entries;
  for (const auto* pair = pairs.data(); pair < pairs.data() + pairs.size(); pair += 2) {
    require(std::min(pair[0], pair[1]) >= 0 && std::max(pair[0], pair[1]) < n, "no such state");
    entries.push_back({int(pair[0]), int(pair[1])});
  }
  for (const hmm::Term* term : {emission.get(), transition.get()})
    require(term->codes || term->rows == 1 || term->rows == offsets.back(), "wrong number of rows");
  require(transition->outputs == std::ssize(entries) &&
              start->outputs == (stationary ? transition->outputs : n) &&
              (start->rows == 1 || start->rows == std::ssize(offsets) - 1),
          "the terms do not match");
  return std::make_unique<hmm::Chain>(parameters, emission, transition, std::move(entries), start,
                                      stationary, std::move(offsets));
}

/// Calls action(the chain at theta) without the GIL.
template <class Action>
auto at_point(const hmm::Chain& chain, const Vector& theta, Action action) {
  require(theta.size() == chain.parameters, "wrong number of parameters");
  const ScopedGilRelease released;
  return action(hmm::EvaluatedChain(chain, theta));
}

void bind_chain(py::module_ m) {
  using namespace hmm;
  py::enum_<StateProbabilityKind>(m, "StateProbabilityKind")
      .value("predicted", StateProbabilityKind::predicted)
      .value("filtered", StateProbabilityKind::filtered)
      .value("smoothed", StateProbabilityKind::smoothed);

  py::classh<Chain>(m, "Chain")
      .def(py::init(&make_chain), py::keep_alive<1, 3>(), py::keep_alive<1, 4>(),
           py::keep_alive<1, 6>())
      .def("log_likelihoods",
           [](const Chain& chain, const Vector& theta) {
             return at_point(chain, theta, log_likelihoods);
           })
      .def("compute_state_probabilities",
           [](const Chain& chain, const Vector& theta, StateProbabilityKind kind) {
             Array distributions({Index(chain.states), chain.rows()});
             double* out = distributions.mutable_data();
             Vector values = at_point(chain, theta, [&](const auto& at) {
               return compute_state_probabilities(at, kind, out);
             });
             return py::make_tuple(distributions.attr("T"), std::move(values));
           })
      .def("viterbi",
           [](const Chain& chain, const Vector& theta) {
             Integers path(chain.rows());
             std::int64_t* out = path.mutable_data();
             const bool possible =
                 at_point(chain, theta, [&](const auto& at) { return viterbi(at, out); });
             return py::make_tuple(path, possible);
           })
      .def("sample_paths", [](const Chain& chain, const Vector& theta, bool given_data,
                              const Array& uniforms) {
        require(uniforms.ndim() == 2 && uniforms.shape(1) == chain.rows(), "a number for each row");
        Integers paths({uniforms.shape(0), chain.rows()});
        std::int64_t* out = paths.mutable_data();
        at_point(chain, theta, [&](const auto& at) {
          sample_paths(at, given_data, uniforms.data(), uniforms.shape(0), out);
        });
        return paths;
      });
}

void bind_contrasts(py::module_ m) {
  using namespace hmm;
  using ParameterIndexMatrix = std::vector<std::tuple<int, int, double>>;
  py::classh<SearchHints>(m, "SearchHints")
      .def(py::init([](int observed, const Vector& guess,
                       const std::vector<std::tuple<int, int, ParameterIndexMatrix>>& swaps,
                       const std::vector<int>& angles, bool keys_are_weighted,
                       const std::vector<std::tuple<int, int, std::vector<int>, std::vector<int>>>&
                           components) {
        SearchHints hints{observed, guess, {}, angles, keys_are_weighted};
        for (const auto& [first, second, cells] : swaps) {
          Swap& swap = hints.swaps.emplace_back(Swap{first, second, {}});
          for (const auto& [row, column, factor] : cells)
            swap.cells.push_back({row, column, factor});
        }
        for (const auto& [state, family, parameters, weights] : components)
          hints.components.push_back({state, family, parameters, weights});
        return hints;
      }));
  py::classh<ChainContrast, Contrast>(m, "ChainContrast")
      .def(py::init<std::shared_ptr<const Chain>>(), py::keep_alive<1, 2>())
      .def("terms", [](const ChainContrast& contrast, const Vector& theta) {
        require(theta.size() == contrast.size(), "wrong number of parameters");
        const ScopedGilRelease released;
        return contrast.compute_terms(theta);
      });
  py::classh<Likelihood, ChainContrast>(m, "Likelihood")
      .def(py::init([](std::shared_ptr<const Chain> chain,
                       std::shared_ptr<const SearchHints> hints) {
             for (const SharedTerm& term : {chain->emission, chain->transition, chain->start})
               require(dynamic_cast<const FormulaTerm*>(term.get()), "the terms must be formulas");
             return std::make_unique<Likelihood>(Model{chain, hints});
           }),
           py::keep_alive<1, 2>());
}

}  // namespace

void bind_hmm(py::module_ m) {
  using namespace hmm;
  bind_terms(m);
  bind_chain(m);
  bind_contrasts(m);

  m.def("stationary", [](const Matrix& P) {
    require(P.rows() == P.cols() && P.size(), "the matrix must be square");
    const Stationary stationary(P);
    return std::pair(stationary.distribution(), stationary.deviations());
  });

  m.def("summarize_column", [](const Array& column) {
    const ColumnSummary summary = summarize_column(column.data(), column.size());
    return std::tuple(summary.minimum, summary.maximum, summary.missing, summary.is_integer);
  });
}

}  // namespace rootn
