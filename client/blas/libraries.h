// The program and its loaded libraries, numbered from 0 in the order of loading. Thread-safe.
// The last three functions call dlopen, and so need a LinkerUse.
#pragma once

#include <array>
#include <climits>
#include <cstdint>

namespace gemm::blas {

using Path = std::array<char, PATH_MAX>;

/// Is never 0, and grows whenever a library comes or goes, which may change the others' numbers.
uint64_t LibraryChanges();

/// The number of the one that holds the address, or -1.
int LibraryAt(const void* address);

/// False if there is no such library.
bool PathOf(int library, Path& path);

/// The one whose dlopen loaded this one, and among whose dependencies its names are looked up.
int RootOf(int library);

/// In a library or in what that depends on. Null if the first one found is libgemm_blas.so's.
void* FindIn(int library, const char* name);

/// In the very library that holds the address.
void* FindBeside(const void* address, const char* name);

/// Makes the library that holds the address outlast any dlclose.
void PinLibraryAt(const void* address);

}  // namespace gemm::blas
