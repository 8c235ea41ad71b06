#include <nanobind/nanobind.h>

NB_MODULE(_detect, m) {
  m.def("instruction_sets", [] {
    nanobind::list sets;
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
    if (avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.append("avx512");
    }
    if (avx2) sets.append("avx2");
#endif
    sets.append("baseline");
    return sets;
  });
}
