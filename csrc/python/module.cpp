// gradkit._native. src/gradkit/_native.pyi documents it.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <optional>

#include "core/memory.h"
#include "ops/registry.h"
#include "python/arrays.h"
#include "python/description.h"
#include "python/gil.h"
#include "python/operand.h"
#include "xla/handler.h"

namespace gradkit::python {
namespace {

// Runs `body`, and turns a refusal into the Python error that names `function`.
template <class Body>
auto raising_as(const char* function, const Body& body) {
  try {
    return body();
  } catch (const Refusal& refusal) {
    PyObject* type = refusal.reason() == Reason::kDType    ? PyExc_TypeError
                     : refusal.reason() == Reason::kMemory ? PyExc_MemoryError
                                                           : PyExc_ValueError;
    PyErr_Format(type, "%s: %s", function, refusal.what());
    throw nb::python_error();
  }
}

void check_count(const nb::tuple& tensors, std::span<const Parameter> parameters) {
  if (tensors.size() == parameters.size()) return;
  refuse(Reason::kValue, "got ", tensors.size(), " tensors; expected ", parameters.size());
}

nb::list infer_specs(const Operator& op, nb::tuple specs, nb::tuple attributes) {
  return raising_as(op.name, [&] {
    Call call;
    check_count(specs, op.inputs);
    read_attributes(op, attributes, call.attributes);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!specs[i].is_none()) read_spec(specs[i], op.inputs[i], call.inputs[i]);
    }
    const Results results = infer(op, call);
    nb::list found;
    for (const Result& result : std::span(results.of, op.outputs.size()))
      found.append(nb::make_tuple(to_tuple(result.shape), dtype_name(result.dtype)));
    return found;
  });
}

nb::list result_dtypes(const Operator& op, const char* values, nb::tuple attributes) {
  return raising_as(op.name, [&] {
    Attributes read;
    read_attributes(op, attributes, read);
    const DType dtype = named_dtype(op.inputs[0], values);
    nb::list names;
    for (const Parameter& output : op.outputs)
      names.append(dtype_name(result_dtype(output, dtype, read)));
    return names;
  });
}

// What tests have every call planned for, in place of this machine.
struct Machine {
  int64_t cache_bytes;
  Streams streams;
};
std::optional<Machine> pretended_machine;

void pretend_machine(int64_t cache_bytes, int streams) {
  if (cache_bytes < 0 || streams < 0 || streams > static_cast<int>(Streams::kDistant))
    throw nb::value_error("expected a size of at least 0, and the number of one of the Streams");
  pretended_machine.reset();
  if (cache_bytes > 0) pretended_machine = {cache_bytes, static_cast<Streams>(streams)};
}

// A call whose every check has passed, with outputs given or allocated.
class BoundCall {
 public:
  BoundCall(const Operator& op, const nb::tuple& inputs, const nb::tuple& attributes,
            nb::handle outputs, const Arrays& arrays, bool cpu_only)
      : arrays_(arrays), cpu_only_(cpu_only) {
    check_count(inputs, op.inputs);
    read_attributes(op, attributes, call.attributes);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!inputs[i].is_none())
        launch.inputs[i] = bind(inputs[i], op.inputs[i], call.inputs[i]).data;
    }
    const Results inferred = infer(op, call);
    results = outputs.is_none() ? allocate_results(op, inferred) : nb::cast<nb::tuple>(outputs);
    check_count(results, op.outputs);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Operand& output = bind(results[i], op.outputs[i], call.outputs[i]);
      if (!output.writable) {
        refuse(Reason::kValue, op.outputs[i].name, " is read-only; expected a writable array");
      }
      launch.outputs[i] = output.data;
      if (outputs.is_none() && output.on_cpu) {
        advise_huge_pages(output.data, byte_span(call.outputs[i]).last);
      }
    }
    check_outputs(op, call, inferred);
    check_addresses(op, call, launch);
  }

  // Zero `threads` means the default.
  std::unique_ptr<Plan> plan(const Operator& op, int threads) {
    call.threads = threads > 0 ? std::min(threads, kMaxThreads) : thread_count();
    if (pretended_machine) {
      call.cache_bytes = pretended_machine->cache_bytes;
      call.streams = pretended_machine->streams;
    }
    return make_plan(op, call);
  }

  Call call;
  Launch launch;
  nb::tuple results;

 private:
  const Operand& bind(nb::handle object, const Parameter& parameter, TensorMeta& meta) {
    Operand& operand = operands_[bound_++];
    operand = arrays_.read(object, parameter, meta);
    if (cpu_only_ || operand.on_cpu) check_readable(operand, meta);
    return operand;
  }

  nb::tuple allocate_results(const Operator& op, const Results& inferred) const {
    return tuple_of(op.outputs.size(), [&](size_t i) {
      const TensorMeta result =
          contiguous_meta("the result", inferred.of[i].dtype, inferred.of[i].shape);
      try {
        return arrays_.allocate(result);
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_MemoryError)) throw;
        refuse(Reason::kMemory, "cannot allocate the result, of shape ", result.shape,
               " and dtype ", result.dtype);
      }
    });
  }

  const Arrays& arrays_;
  bool cpu_only_;
  Operand operands_[kMaxInputs + kMaxOutputs];
  int bound_ = 0;
};

nb::tuple prepare(const Description& self, nb::tuple inputs, nb::tuple attributes,
                  nb::handle outputs, nb::handle allocate, nb::handle export_capsule) {
  const Operator& op = *self.op;
  return raising_as(op.name, [&] {
    const AnyArrays arrays(allocate, export_capsule);
    return BoundCall(op, inputs, attributes, outputs, arrays, false).results;
  });
}

nb::tuple run(const Description& self, nb::tuple inputs, nb::tuple attributes, nb::handle outputs,
              nb::handle allocate, nb::handle export_capsule, int threads) {
  const Operator& op = *self.op;
  return raising_as(op.name, [&] {
    const AnyArrays arrays(allocate, export_capsule);
    BoundCall bound(op, inputs, attributes, outputs, arrays, true);
    run_without_gil(*bound.plan(op, threads), bound.launch);
    return bound.results;
  });
}

nb::tuple run_on_tensors(const Description& self, nb::tuple inputs, nb::tuple attributes,
                         const TorchTensors& tensors, int threads) {
  const Operator& op = *self.op;
  return raising_as(op.name, [&] {
    BoundCall bound(op, inputs, attributes, nb::none(), tensors, true);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const TensorMeta& input = bound.call.inputs[i];
      if (input.present() && !tensors.is_backed(inputs[i], input))
        refuse(Reason::kDType, input.name, " outgrows its storage; expected memory behind it");
    }
    run_without_gil(*bound.plan(op, threads), bound.launch);
    return bound.results;
  });
}

nb::str describe(const Description& self, nb::tuple inputs, nb::tuple attributes,
                 nb::handle outputs, nb::handle allocate, nb::handle export_capsule, int threads) {
  const Operator& op = *self.op;
  return raising_as(op.name, [&] {
    const AnyArrays arrays(allocate, export_capsule);
    BoundCall bound(op, inputs, attributes, outputs, arrays, true);
    return nb::str(bound.plan(op, threads)->describe().c_str());
  });
}

}  // namespace
}  // namespace gradkit::python

NB_MODULE(_native, module) {
  using namespace gradkit;
  using namespace gradkit::python;
  import_numpy();
  // A daemon thread may still hold an operator at exit.
  nb::set_leak_warnings(false);

  const auto given = nb::arg();
  const auto or_none = nb::arg().none();
  nb::class_<TorchTensors>(module, "TorchTensors")
      .def(nb::init<nb::type_object, nb::object, nb::object, const nb::dict&>());
  nb::class_<Description>(module, "Operator")
      .def_prop_ro("name", [](const Description& self) { return self.op->name; })
      .def_prop_ro("is_view", [](const Description& self) { return !self.op->plan; })
      .def_prop_ro("paths", [](const Description& self) { return self.op->paths; })
      .def_ro("inputs", &Description::inputs)
      .def_ro("outputs", &Description::outputs)
      .def_ro("attributes", &Description::attributes)
      .def_ro("optional", &Description::optional)
      .def_ro("indices", &Description::indices)
      .def_ro("host_inputs", &Description::host_inputs)
      .def_ro("shaped_like", &Description::shaped_like)
      .def_ro("summed_dims", &Description::summed_dims)
      .def("infer", [](const Description& self, nb::tuple specs,
                       nb::tuple attributes) { return infer_specs(*self.op, specs, attributes); })
      .def("result_dtypes",
           [](const Description& self, const char* values, nb::tuple attributes) {
             return result_dtypes(*self.op, values, attributes);
           })
      .def("prepare", prepare, given, given, or_none, or_none, or_none)
      .def("run", python::run, given, given, or_none, or_none, or_none, given)
      .def("run_on_tensors", run_on_tensors)
      .def("describe", describe, given, given, or_none, or_none, or_none, given);

  nb::dict operators;
  for (const Operator* op : all_operators()) operators[op->name] = nb::cast(Description(*op));
  module.attr("operators") = operators;
  module.attr("xla_handler") = nb::capsule(reinterpret_cast<void*>(&xla::handle));

  module.def("view_capsule", [](nb::object capsule, const char* function, const char* name) {
    return raising_as(function, [&] { return view_capsule(capsule, {name}); });
  });

  module.def("address_of", address_of);
  module.def("describe_capsule", [](nb::object capsule, const char* function, const char* name) {
    return raising_as(function, [&] { return describe_capsule(capsule, {name}); });
  });

  module.attr("MAX_THREADS") = kMaxThreads;
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count);
  module.def("pretend_machine", pretend_machine);
  module.def("active_isa",
             [] { return raising_as("gradkit", [] { return isa_name(active_isa()); }); });
  module.def("select_isa",
             [](const char* name) { raising_as("gradkit", [&] { select_isa(name); }); });
  module.def("available_isas", [] {
    nb::list names;
    for (Isa isa : available_isas()) names.append(isa_name(isa));
    return names;
  });
}
