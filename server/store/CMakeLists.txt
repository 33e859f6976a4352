target_sources(gemm_core PRIVATE
  budget.cc catalog.cc device_memory.cc ids.cc matrix_entry.cc names.cc regions.cc ring.cc rings.cc
  settlement.cc shared_file.cc stager.cc store.cc turns.cc)
