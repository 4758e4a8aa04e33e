#include "evaluate.h"

#include <deque>

#include "placed.h"

namespace gradkit::testing {
namespace {

// Zero strides for the dimensions along which `values` repeats itself.
void share_repeats(const Values& values, TensorMeta& meta) {
  const auto count = static_cast<int64_t>(values.items.size());
  int64_t inner = 1;
  for (int dim = meta.rank() - 1; dim >= 0 && count > 0; inner *= meta.shape[dim--]) {
    bool repeats = true;
    for (int64_t i = inner; repeats && i < count; ++i) {
      repeats = i / inner % meta.shape[dim] == 0 || values.items[i] == values.items[i - inner];
    }
    if (repeats) meta.strides[dim] = 0;
  }
}

// `random` is null for a plain run.
Evaluation evaluate(const Operator& op, const Case& test, Random* random) {
  // The two kinds of run find different bytes in whatever they read but did not write.
  const unsigned char fill = random ? 0xFF : 0x3C;
  const auto lay_out = [&](const Parameter& parameter, DType dtype, const Dims& shape) {
    return random ? random_layout(*random, parameter.name, dtype, shape)
                  : Layout{contiguous_meta(parameter.name, dtype, shape)};
  };
  Call call;
  call.attributes = test.attributes;
  call.threads = random ? random->pick({1, 2, 3, 4, 7}) : 1;
  // A tiny cache sends small cases down the paths of large ones.
  if (random && random->one_in(2)) call.cache_bytes = random->pick({1, 4096});
  if (random) call.streams = random->pick({Streams::kOne, Streams::kAbreast, Streams::kDistant});
  Launch launch;

  std::deque<Placed> inputs, outputs;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    const Values& values = test.inputs[i];
    Layout layout = lay_out(op.inputs[i], values.dtype, values.shape);
    if (random) share_repeats(values, layout.meta);
    inputs.emplace_back(layout, fill).put(values);
    call.inputs[i] = inputs[i].meta();
    launch.inputs[i] = inputs[i].data();
  }

  const Results results = infer(op, call);
  const auto replace_an_input = [&](const Dims& shape) -> Placed* {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorMeta& meta = inputs[i].meta();
      bool fits = op.inputs[i].role == Role::kReplaceable && meta.shape == shape;
      for (int64_t stride : meta.strides) fits &= stride != 0;
      if (fits && random->one_in(3)) return &inputs[i];
    }
    return nullptr;
  };
  std::vector<Placed*> targets;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const auto& [dtype, shape] = results.of[i];
    Placed* target = random && i == 0 ? replace_an_input(shape) : nullptr;
    if (!target) target = &outputs.emplace_back(lay_out(op.outputs[i], dtype, shape), fill);
    targets.push_back(target);
    call.outputs[i] = target->meta();
    launch.outputs[i] = target->data();
  }
  check_outputs(op, call, results);
  check_addresses(op, call, launch);

  const std::unique_ptr<Plan> plan = make_plan(op, call);
  // From one byte into a line, aligning the scratch uses up all of its slack.
  const Buffer scratch(plan->scratch_bytes(), 1, fill);
  launch.scratch = scratch.data();
  plan->run(launch);

  if (!scratch.margins_hold_fill()) throw std::runtime_error("wrote outside the scratch");
  std::vector<Values> found;
  for (Placed* target : targets) {
    make_nans_canonical(found.emplace_back(target->take()));
    if (!target->is_blank()) throw std::runtime_error("wrote outside an output's elements");
  }
  return {std::move(found), plan->describe()};
}

}  // namespace

Evaluation evaluate_plainly(const Operator& op, const Case& test) {
  return evaluate(op, test, nullptr);
}

Evaluation evaluate_awkwardly(const Operator& op, const Case& test, Random& random) {
  return evaluate(op, test, &random);
}

}  // namespace gradkit::testing
