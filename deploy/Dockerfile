# From the repository's root:  docker build -f deploy/Dockerfile -t gemmd .

# Any Debian or Ubuntu with glibc 2.34 or later.
ARG BASE=debian:bookworm-slim
# Any image that has /bin/micromamba. Nothing else is taken from it.
ARG MICROMAMBA=mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS build
RUN apt-get update -q && apt-get install -qy --no-install-recommends ca-certificates
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV MAMBA_ROOT_PREFIX=/opt/mamba CCACHE_DIR=/var/cache/ccache CCACHE_COMPILERCHECK=content
COPY deploy/image/environment.yaml /src/deploy/image/
# The licences are only in the download cache, which may be gone when a later step runs.
RUN --mount=type=cache,target=/opt/mamba/pkgs,sharing=locked \
    micromamba create -qy -n build -f /src/deploy/image/environment.yaml && \
    find /opt/mamba/pkgs -regex '.*/\(info\|share\)/licenses' | \
    while read -r folder; do \
      to=/opt/licenses/$(basename "${folder%/*/licenses}"); \
      mkdir -p "$to" && cp -rL "$folder/." "$to" || exit; \
    done

WORKDIR /src
COPY . .
# A compiler takes up to a GiB. Empty means one for each core.
ARG JOBS=
RUN --mount=type=cache,target=/var/cache/ccache \
    micromamba run -n build cmake -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
      -DGEMM_BUILD_TESTS=OFF -DGEMM_CUDA=ON -DCMAKE_CUDA_COMPILER=/opt/mamba/envs/build/bin/nvcc && \
    micromamba run -n build cmake --build /build --parallel ${JOBS:-$(nproc)} --target gemmd gemm-client
RUN micromamba run -n build deploy/image/collect.sh /opt/gemmd /build/bin/gemmd /build/bin/gemm-client

FROM ${BASE}
RUN groupadd --gid 10001 gemmd && \
    useradd --uid 10001 --gid 10001 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin gemmd && \
    install -d -o 10001 -g 10001 /run/gemmd && \
    install -d -m 1777 /var/lib/gemmd
COPY --from=build /opt/gemmd /opt/gemmd
COPY deploy/image/access-hint.txt deploy/image/healthcheck /opt/gemmd/share/

# NVIDIA's runtime puts the driver among the system's libraries. GKE mounts it at /usr/local/nvidia.
ENV PATH=/opt/gemmd/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0"
# NVIDIA_VISIBLE_DEVICES is left to --gpus and to the device plugin. Where NVIDIA's runtime is the
# default, "all" would give every GPU of the host to a container that has asked for none.

# Variables and not arguments, so that any flag beats them.
ENV GEMMD_BACKEND=cuda \
    GEMMD_LISTEN=0.0.0.0:50051 \
    GEMMD_METRICS=0.0.0.0:9464 \
    GEMMD_DATA_DIR=/var/lib/gemmd/data \
    GEMMD_ACCESS_HINT=/opt/gemmd/share/access-hint.txt

# A new volume gets the mode of its mount point, so any --user can make the private folder "data" in
# it. That folder must not be in the image, where it would belong to one user.
VOLUME /var/lib/gemmd

USER 10001:10001
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["/opt/gemmd/share/healthcheck"]
ENTRYPOINT ["gemmd"]
CMD []
