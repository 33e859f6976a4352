#!/usr/bin/env bash
# Builds deploy/Dockerfile with buildah, and checks the image. It needs root and micromamba, but no
# Docker engine, image registry or GPU.
#
#   scripts/check-image.sh [build] [check]     (default: both)
#
# The images, the downloads and the compiler's cache stay in GEMM_IMAGE_CACHE, by default
# /var/cache/gemmd-image, where rootfs is a link to the image's files. Remove it to start afresh.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/check-support.sh
source scripts/check-support.sh

((EUID == 0)) || fail "this needs root"
need buildah buildah
cache=${GEMM_IMAGE_CACHE:-/var/cache/gemmd-image}
mkdir -p "$cache/tmp"
exec 9>"$cache/lock"
flock 9

export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
# The Dockerfile's cache mounts live in TMPDIR.
buildah=(env "TMPDIR=$cache/tmp" buildah --root "$cache/storage" --runroot "$cache/run")
container=gemmd-check

# import IMAGE FOLDER
import() {
  local scratch
  scratch=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$scratch" "$2" /
  "${buildah[@]}" commit --quiet --rm "$scratch" "$1"
}

has_image() { "${buildah[@]}" inspect --type image "$1" &>/dev/null; }

build() {
  if ! has_image localhost/base; then
    need debootstrap debootstrap
    debootstrap --variant=minbase bookworm "$tmp/base" >"$tmp/log" || fail "$(tail "$tmp/log")"
    rm -rf "$tmp"/base/var/{cache/apt/archives/*.deb,cache/apt/*.bin,lib/apt/lists/*}
    # The build trusts what this machine trusts, which a package mirror may need.
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$tmp/base/usr/local/share/ca-certificates/host.crt"
    import localhost/base "$tmp/base"
  fi
  if ! has_image localhost/micromamba; then
    need_micromamba
    install -D "$(command -v micromamba)" "$tmp/micromamba/bin/micromamba"
    import localhost/micromamba "$tmp/micromamba"
  fi
  "${buildah[@]}" rm --all >/dev/null
  # OCI's format has no HEALTHCHECK.
  "${buildah[@]}" bud --pull-never --format docker -f deploy/Dockerfile -t localhost/gemmd \
    --build-arg BASE=localhost/base --build-arg MICROMAMBA=localhost/micromamba \
    --build-arg "JOBS=${JOBS:-}" .
  "${buildah[@]}" rmi --prune >/dev/null
  "${buildah[@]}" from --pull-never --name $container localhost/gemmd >/dev/null
  ln -sfn "$("${buildah[@]}" mount $container)" "$cache/rootfs"
}

setting() { "${buildah[@]}" inspect --type image localhost/gemmd | jq -r ".Docker.config.$1"; }

inside() { "${buildah[@]}" run "${overrides[@]}" -v "$(volume inside):$mount_point" $container -- "$@"; }

# volume NAME: prints the volume's folder. As in Docker, a new one is a copy of the mount point.
volume() {
  mkdir -p "$tmp/volumes"
  [[ -d $tmp/volumes/$1 ]] || cp -a "$rootfs$mount_point" "$tmp/volumes/$1"
  echo "$tmp/volumes/$1"
}

# Stands in for `docker run`, and replaces the shell that calls it. It passes no GPU, and the
# container has the caller's network. buildah has no --group-add, so that group is the primary one.
docker() {
  [[ $1 == run ]] || fail "docker $1 is not imitated"
  shift
  local options=("${overrides[@]}") name=anonymous-$BASHPID
  while [[ $1 == -* ]]; do
    case $1 in
      --gpus | -p) ;;
      -v) if [[ $2 == [!/]*:"$mount_point" ]]; then name=${2%%:*}; else options+=("$1" "$2"); fi ;;
      --user) options+=("$1" "$2") ;;
      --group-add) options+=(--user "$uid:$2") ;;
      *) fail "docker run $1 is not imitated" ;;
    esac
    shift 2
  done
  [[ $1 == gemmd ]] || fail "$1 is not the image"
  options+=(-v "$(volume "$name"):$mount_point")
  exec "${isolated[@]}" "${buildah[@]}" run "${options[@]}" $container -- "$(setting 'Entrypoint[]')" "${@:2}"
}

# Runs commands that end in `docker run`, in a new folder, $tmp/work.
type_in() {
  rm -rf "$tmp/work"
  mkdir "$tmp/work"
  cd "$tmp/work"
  eval "$1"
}

# With the image's own settings, and so in a network that has no interface up.
as_shipped() (
  overrides=() isolated=(unshare --net)
  type_in "$1"
)

serve() {
  type_in "$1" &>"$tmp/gemmd.log" 9>&- &
  await "$tmp/gemmd.log" inside "$(setting 'Healthcheck.Test[1]')"
}

# buildah would answer SIGTERM with SIGKILL, so the signal goes to its last descendant.
stop() {
  local pid=$! child
  while child=$(pgrep --newest --parent "$pid"); do pid=$child; done
  kill "$pid"
  wait $! || fail "status $? after SIGTERM: $(<"$tmp/gemmd.log")"
}

# multiplies COMMAND...: the command is a gemm-client, with its flags.
multiplies() {
  local product
  product=$("$@" multiply "[1 2; 3 4]" "[5; 6]")
  [[ $product =~ ^[^0-9]*17[^0-9]+39[^0-9]*$ ]] || fail "the product is $product"
}

# keeps_name COMMANDS CLIENT...: a name that is stored in one container must be in the next.
keeps_name() {
  rm -rf "$tmp/volumes"
  serve "$1"
  "${@:2}" put "[1 2; 3 4]" @kept >/dev/null
  stop
  serve "$1"
  [[ $("${@:2}" multiply @kept "[5; 6]" | xargs) == "17 39" ]] || fail "the name is lost after: $1"
  stop
}

check_contents() {
  local bytes loaded
  bytes=$(du -sb "$rootfs/" | cut -f 1)
  ((bytes < 1700000000)) || fail "the image has $bytes bytes"
  ok "$((bytes / 1000000)) MB unpacked, $(($(du -sb "$rootfs/opt/gemmd" | cut -f 1) / 1000000)) MB of it in /opt/gemmd"

  [[ $uid =~ ^[1-9][0-9]*$ && $(inside id -u) == "$uid" ]] || fail "the user is \"$uid\""
  ok "it runs as user $uid"

  loaded=$(inside sh -c 'ldd /opt/gemmd/bin/* /opt/gemmd/lib/*')
  ! grep 'not found' <<<"$loaded" || fail "libraries are missing"
  grep -qxF /opt/gemmd/lib/libcublasLt.so.13: <<<"$loaded" || fail "cuBLAS is missing"
  grep -qxF /opt/gemmd/lib/libcusolver.so.12: <<<"$loaded" || fail "cuSOLVER is missing"
  grep -q cublasLtMatmul "$rootfs/opt/gemmd/bin/gemmd" || fail "gemmd is built without CUDA"
  ls "$rootfs"/opt/gemmd/licenses/{libcublas-13.3.0.5-*,libcusolver-12.*,libgrpc-1.83.*,libsqlite-*,libzlib-*}/* >/dev/null
  ok "no library is missing, and it has cuBLAS 13.3.0.5, cuSOLVER, gRPC 1.83, SQLite and zlib with their licences"

  ! find "$rootfs/" -regextype posix-extended -not -type d -regex \
    '.*(/|-linux-gnu-)(cc|cc1|cc1plus|gcc|[gc]\+\+|clang|nvcc|ptxas|cmake|micromamba)' -executable |
    grep . || fail "the image has build tools"
  ok "it has no compiler"
}

check() {
  need jq jq
  need openssl openssl
  need pgrep procps
  rootfs=$cache/rootfs
  [[ -d $rootfs ]] || fail "there is no image: run the part \"build\""
  uid=$(setting User | cut -d : -f 1)
  mount_point=$(setting 'Volumes | keys[]')
  [[ $(stat -c %a "$rootfs$mount_point") == 1777 ]] || fail "not every user can write to the volume"
  # Or buildah may mount a volume of its own over the one that it is given.
  "${buildah[@]}" config --volume "$mount_point-" $container
  local address secure insecure
  address=127.0.0.1:$(free_port)
  overrides=(-e GEMMD_BACKEND=cpu -e "GEMMD_LISTEN=$address" -e "GEMMD_METRICS=127.0.0.1:$(free_port)")
  isolated=()
  check_contents

  multiplies inside gemm-client
  ok "its gemm-client multiplies, on a daemon of its own"

  refused 2 "docker run" as_shipped "docker run gemmd"
  # The commands are the message's indented paragraphs.
  secure=$(awk -v RS= '/^  / && /--tokens/' "$tmp/refusal")
  insecure=$(awk -v RS= '/^  / && /--insecure/' "$tmp/refusal")
  [[ $secure == *"docker run"* && $insecure == *"docker run"* ]] || fail "it printed $(<"$tmp/refusal")"
  ok "without credentials it exits with 2, and prints two commands"

  refused 1 "no usable GPU" as_shipped "$secure"
  refused 1 "no usable GPU" as_shipped "$insecure"
  ok "without a GPU both exit with 1, and say so"

  # The image's client runs outside it too.
  local client=$rootfs/opt/gemmd/bin/gemm-client
  local remote=("$client" --server "localhost:${address##*:}" --tls-ca "$tmp/work/secrets/tls.crt")
  serve "$secure"
  multiplies "${remote[@]}" --token-file "$tmp/work/secrets/tokens"
  ! "${remote[@]}" multiply "[1]" "[1]" &>/dev/null || fail "it serves a client that has no token"
  stop
  serve "$insecure"
  multiplies "$client" --server "$address"
  stop
  ! inside "$(setting 'Healthcheck.Test[1]')" 2>/dev/null || fail "it is healthy with no daemon"
  ok "on the CPU both serve, pass the health check, and exit with 0 on SIGTERM"

  keeps_name "$secure" "${remote[@]}" --token-file "$tmp/work/secrets/tokens"
  keeps_name "$insecure" "$client" --server "$address"
  keeps_name "${insecure/docker run/docker run --user 12345:12345}" "$client" --server "$address"
  [[ $(stat -c %u:%a "$tmp/volumes/gemmd-data/data") == 12345:700 ]] || fail "the data folder is not that user's alone"
  ok "with both a name outlasts its container, and so it does under --user"

  serve "docker run --user 12345:12345 gemmd --insecure"
  "$client" --server "$address" put "[1]" @kept >/dev/null
  stop
  ok "it stores a name on an anonymous volume"

  # As after `docker exec`, where GEMMD_DATA_DIR names a folder that is in use.
  serve "docker run -v busy:$mount_point gemmd --insecure"
  multiplies "${buildah[@]}" run "${overrides[@]}" -v "$(volume busy):$mount_point" $container -- gemm-client
  stop
  ok "its gemm-client starts a daemon of its own beside one that has the volume"

  # The tests cover client certificates with Debian's gRPC alone, and that API has changed since.
  # The one certificate is the server's, the client's and the authority's.
  serve "${secure/--tokens \/secrets\/tokens/--tls-client-ca /secrets/tls.crt}"
  multiplies "${remote[@]}" --tls-cert "$tmp/work/secrets/tls.crt" --tls-key "$tmp/work/secrets/tls.key"
  ! "${remote[@]}" multiply "[1]" "[1]" &>/dev/null || fail "it serves a client that has no certificate"
  stop
  ok "it serves a client with a certificate, and none without"

  local server caller
  server=$(example docs/deploy.md "openssl req") caller=$(example docs/deploy.md GEMM_TOKEN_FILE)
  keeps_name "${server//gpu.example.com/localhost}" "${remote[@]}" --token-file "$tmp/work/secrets/tokens"
  serve "${server//gpu.example.com/localhost}"
  caller=${caller//gpu.example.com:50051/localhost:${address##*:}}
  (cd "$tmp/work/secrets" && PATH=${client%/*}:$PATH bash -euc "$caller") >"$tmp/product"
  grep -qw 39 "$tmp/product" || fail "the product is $(<"$tmp/product")"
  stop
  server=$(example docs/deploy.md "unix:/run/gemmd") caller=$(example docs/deploy.md "unix:\$PWD")
  keeps_name "$server" "$client" --server "unix:$tmp/work/run/gemmd.sock"
  serve "$server"
  (cd "$tmp/work" && PATH=${client%/*}:$PATH bash -euc "$caller") &>"$tmp/product"
  grep -q shared-memory "$tmp/product" || fail "no shared memory: $(<"$tmp/product")"
  stop
  ok "the manual's first product works, and so does shared memory through a mounted folder; both keep names"
}

(($# > 0)) || set -- build check
for part in "$@"; do
  [[ $part == build || $part == check ]] || { echo "check-image.sh: $part is not build or check" >&2 && exit 2; }
  "$part"
done
