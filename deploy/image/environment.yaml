# What the image is built with. collect.sh picks the few libraries that it ships.
channels:
  - conda-forge
dependencies:
  - ccache
  - cmake
  - gxx_linux-64=14
  - ninja
  - patchelf
  - pkg-config
  - sysroot_linux-64=2.34 # The oldest glibc that a base image may have.

  - cuda-version=13.2 # It runs on any driver for CUDA 13.
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvcc
  - libcublas-dev=13.3.0.5
  - libcusolver-dev=12.1.0.51

  - cli11
  - fmt
  - hdf5=*=nompi*
  - libarchive
  - libgrpc=1.83
  - libmatio
  - libprotobuf
  - libsqlite
  - nlohmann_json
  - openblas
  - openssl
  - prometheus-cpp
  - spdlog>=1.15 # Old builds accept any fmt, and do not compile with a current one.
  - zlib
