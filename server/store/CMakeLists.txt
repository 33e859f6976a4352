target_sources(gemm_core PRIVATE
  budget.cc catalog.cc device_memory.cc ids.cc matrix_entry.cc names.cc regions.cc ring.cc rings.cc
  settlement.cc shared_file.cc stager.cc store.cc turns.cc
  disk_store.cc disk/database.cc disk/files.cc disk/folder.cc disk/guarded_mapping.cc disk/index.cc
  disk/data_file.cc)
