#include "bindings/bindings.h"
#include "bindings/tools.h"
#include "support/error.h"

NB_MODULE(NNUE_MODULE, m) {
  using namespace nnue::bindings;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const nnue::InputError& error) {
      // The text may hold a path, which need not be UTF-8.
      const nb::object type = nb::module_::import_("nnue_forge.support.errors").attr("InputError");
      PyErr_SetObject(type.ptr(), nb::steal(PyUnicode_DecodeFSDefault(error.what())).ptr());
    }
  });
  nb::set_leak_warnings(false);
  bind_formats(m);
  bind_loader(m);
  bind_kernels(m);
  bind_tools(m);
}
