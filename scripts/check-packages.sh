#!/usr/bin/env bash
# Installs each package as a user would, and multiplies with it from a folder outside the checkout.
#
#   scripts/check-packages.sh [wheel] [deb] [unit] [git] [client]     (default: all)
#
# wheel, deb   go into a new, minimal system of this Debian release, with no CUDA. They need root.
# unit         boots that system in a container with no network, and runs the .deb's unit on the CPU.
# git          pip builds the last commit from this repository's URL.
# client       the build without the daemon, through cmake --install and as a .deb.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
# shellcheck source=scripts/check-support.sh
source scripts/check-support.sh

export PYTHON=/usr/bin/python3 XDG_RUNTIME_DIR=$tmp PIP_DISABLE_PIP_VERSION_CHECK=1
unset GEMM_SERVER "${!GEMMD_@}"
root=$tmp/root
in_python='import gemm_client; print(*gemm_client.Client().matmul([[1, 2], [3, 4]], [5, 6]))'
in_numpy='import numpy; numpy.eye(2) @ numpy.ones((2, 2))'

# expect WHAT COMMAND...: the command must print the product of [1 2; 3 4] and [5; 6].
expect() {
  local said
  said=$(cd "$tmp" && "${@:2}" | xargs)
  [[ $said == "17 39" ]] || fail "$1 gave \"$said\""
  ok "$1"
}

# check_commands WHAT PYTHON GEMM-CLIENT [WRAPPER]...: a product, a file of each library, nearest and run.
check_commands() {
  local client=("${@:4}" "$3") file
  expect "$1: multiply" "${client[@]}" multiply "[1 2; 3 4]" "[5; 6]"
  for file in a.mat a.npz a.csv.zst; do
    (cd "$tmp" && quietly "${client[@]}" multiply "[1 2; 3 4]" "[1 0; 0 1]" -o $file)
    expect "$1: $file" "${client[@]}" multiply $file "[5; 6]"
  done
  expect "$1: nearest" "${client[@]}" nearest "[1 2; 3 4]" "[0 0; 5 6]" -k 1 -o /dev/null --scores -
  expect "$1: run" "${@:4}" env GEMM_BLAS_MIN_FLOPS=0 "$3" run "$2" -c \
    'import numpy; print(*map(int, numpy.linalg.solve(2 * numpy.eye(2), [34, 78])))' 2>"$tmp/log"
  grep -q '^dgesv 1 sent' "$tmp/log" || fail "$(<"$tmp/log")"
}

quietly() { "$@" &>"$tmp/log" || fail "$(tail -n 30 "$tmp/log")"; }

# Runs a command in the new system. An array, so that in the background it is the shell's own child.
# shellcheck disable=SC2016
enter=(unshare --mount sh -c 'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" &&
  exec chroot "$0" env -i DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin "$@"' "$root")
inside() { "${enter[@]}" "$@"; }

make_root() {
  [[ ! -d $root ]] || return 0
  ((EUID == 0)) || fail "this needs root"
  need debootstrap debootstrap
  quietly debootstrap --variant=minbase --include=python3-venv,systemd \
    "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$root"
}

check_wheel() {
  quietly scripts/package.sh wheel
  make_root
  quietly build/wheel-venv/bin/pip download --dest "$root/wheels" dist/gemm_client-*.whl
  inside python3 -m venv /venv
  quietly inside /venv/bin/pip install --no-index --find-links /wheels gemm-client
  # Python has brought the system's, so the product alone would not show that it is missing.
  compgen -G "$root/venv/lib/*/site-packages/gemm_client.libs/libsqlite3*" >/dev/null || fail "the wheel lacks SQLite"
  expect "the wheel, with its own daemon" inside /venv/bin/python -c "$in_python"
  check_commands "the wheel" /venv/bin/python /venv/bin/gemm-client inside
  expect "the wheel's module, under its own run" \
    inside GEMM_BLAS_MIN_FLOPS=0 /venv/bin/gemm-client run /venv/bin/python -c "$in_numpy; $in_python"
  quietly inside /venv/bin/gemmd --version

  # The wheel has its own gRPC and Protobuf, and the preload the system's.
  scripts/build.sh
  $PYTHON -m venv "$tmp/beside"
  quietly "$tmp/beside/bin/pip" install --no-index --find-links "$root/wheels" gemm-client
  local socket=unix:$tmp/beside/socket
  build/bin/gemmd --listen "$socket" &>"$tmp/gemmd.log" &
  await "$tmp/gemmd.log" build/bin/gemm-client --server "$socket" health
  for program in "$in_python; $in_numpy" "$in_numpy; $in_python"; do
    expect "the wheel, under the drop-in BLAS" env LD_PRELOAD="$repository/build/lib/libgemm_blas.so" \
      GEMM_SERVER="$socket" GEMM_BLAS_MIN_FLOPS=0 GEMM_BLAS_LOG=1 "$tmp/beside/bin/python" -c "$program" \
      2>"$tmp/log"
    grep -q '1 calls sent, 0 kept' "$tmp/log" || fail "$(<"$tmp/log")"
  done
}

install_deb() {
  quietly scripts/package.sh deb
  make_root
  cp dist/gemmd_*.deb "$root/gemmd.deb"
  quietly inside apt-get install -y --no-install-recommends /gemmd.deb python3-numpy
}

check_deb() {
  install_deb
  check_commands "the .deb" python3 gemm-client inside
  dpkg-deb --field dist/gemmd_*.deb Recommends | grep -q libcusolver || fail "it does not bring cuSOLVER"
  local package
  for package in libsqlite3-0 zlib1g; do
    dpkg-deb --field dist/gemmd_*.deb Depends | grep -qw $package || fail "it does not depend on $package"
  done

  inside id gemmd >/dev/null
  inside test -f /etc/gemmd/gemmd.conf -a -f /usr/lib/systemd/system/gemmd.service
  inside install -d -o gemmd /run/gemmd /var/lib/gemmd
  local socket=unix:/run/gemmd/gemmd.sock
  "${enter[@]}" setpriv --reuid gemmd --regid gemmd --clear-groups gemmd --backend cpu \
    --config /etc/gemmd/gemmd.conf --metrics "127.0.0.1:$(free_port)" &>"$tmp/gemmd.log" &
  await "$tmp/gemmd.log" inside gemm-client --server $socket health
  expect "the .deb's BLAS, on the unit's user and configuration" \
    inside LD_PRELOAD=libgemm_blas.so GEMM_SERVER=$socket GEMM_BLAS_MIN_FLOPS=0 GEMM_BLAS_LOG=1 \
    python3 -c 'import numpy; print(*map(int, (numpy.array([[1., 2], [3, 4]]) @ [[5, 0], [6, 0]])[:, 0]))' \
    2>"$tmp/log"
  grep -q '1 calls sent, 0 kept' "$tmp/log" || fail "$(<"$tmp/log")"
  stop_all # The unit needs its data folder.

  quietly inside apt-get purge -y gemmd
  [[ ! -e $root/etc/gemmd && ! -e $root/usr/bin/gemmd ]] || fail "purging leaves files"
  ok "purging removes it"
}

# Runs a command in the system that the background job $container has booted.
booted() {
  nsenter --all --target "$(pgrep --parent "$container" --exact systemd)" \
    env -i PATH=/usr/sbin:/usr/bin GEMM_SERVER=unix:/run/gemmd/gemmd.sock "$@"
}
unit() { booted systemctl show --value --property "$1" gemmd; }
unit_is() { [[ $(unit "$1") == "$2" ]]; }
configure_unit() { sed -i "s/^backend = .*/backend = $1/" "$root/etc/gemmd/gemmd.conf"; }
as_member() { booted setpriv --reuid nobody --regid nogroup --groups gemmd "$@"; }
serves_anew() { ! unit_is MainPID "$1" && as_member gemm-client health; }
restart_unit() { booted systemctl restart gemmd && await "$tmp/boot.log" as_member gemm-client health; }
keeps_name() { expect "a name outlasts $1" as_member gemm-client multiply @kept "[5; 6]"; }

check_unit() {
  install_deb
  need systemd-nspawn systemd-container
  need pgrep procps
  local log=$tmp/boot.log pid
  systemd-nspawn --quiet --directory "$root" --boot --private-network --register=no --keep-unit \
    --console=pipe </dev/null &>"$log" &
  container=$!
  await "$log" booted systemctl is-active multi-user.target

  quietly booted systemctl enable --now gemmd
  await "$log" unit_is SubState auto-restart
  await "$log" booted journalctl --unit gemmd --grep 'no usable GPU'
  ok "with no GPU, the unit says so and tries again"

  configure_unit cpu
  await "$log" as_member gemm-client health
  expect "the unit, for a member of its group" as_member gemm-client multiply "[1 2; 3 4]" "[5; 6]"
  quietly as_member gemm-client --json multiply random:900x900 random:900x900 --verify -o /tmp/d.npy
  grep -q shared-memory "$tmp/log" || fail "$(<"$tmp/log")"
  ok "memory is shared across its sandbox"
  refused 1 "ermission denied" booted setpriv --reuid nobody --regid nogroup --clear-groups gemm-client info
  ok "other users are refused"

  quietly as_member gemm-client put "[1 2; 3 4]" @kept
  [[ $(booted stat -c %U:%a /var/lib/gemmd) == gemmd:700 ]] || fail "its data folder is not private"
  restart_unit
  keeps_name "a restart"
  booted gemm-client ls --owner "uid:$(booted id -u nobody)" | grep -w kept >/dev/null || fail "root is no admin"
  ok "root sees another user's names"

  local conf=$root/etc/gemmd/gemmd.conf
  sed -i '/^data-dir/d' "$conf"
  restart_unit
  keeps_name "a change to a configuration with no data-dir"
  echo "data-dir = /var/lib/gemmd/other" >>"$conf"
  restart_unit
  [[ -d $root/var/lib/gemmd/other ]] || fail "the configuration's data-dir is ignored"
  ok "the configuration can name another folder"
  sed -i '/^data-dir/d' "$conf"
  restart_unit
  booted rm -r /var/lib/gemmd/other

  pid=$(unit MainPID)
  booted systemctl kill --signal KILL gemmd
  await "$log" serves_anew "$pid"
  pid=$(unit MainPID)
  quietly booted dpkg --install /gemmd.deb
  await "$log" serves_anew "$pid"
  keeps_name "a crash and an upgrade"
  booted systemctl stop gemmd
  unit_is Result success || fail "stopping it gave $(unit Result)"
  ok "it restarts after a crash and an upgrade, and stops cleanly"

  configure_unit abacus
  booted systemctl start gemmd
  await "$log" unit_is SubState failed
  ok "a wrong flag is not tried again"

  configure_unit cpu
  booted systemctl start gemmd
  await "$log" as_member gemm-client health
  quietly booted dpkg --purge gemmd
  unit_is MainPID 0 || fail "purging leaves it running"
  grep -q 'stay in /var/lib/gemmd' "$tmp/log" || fail "purging does not say what it leaves"
  ok "purging stops it"
  quietly booted dpkg --install /gemmd.deb
  configure_unit cpu
  restart_unit
  keeps_name "a purge"
  quietly booted dpkg --purge gemmd
  kill "$container"
  wait "$container"
}

check_git() {
  scripts/install.sh package
  $PYTHON -m venv "$tmp/venv"
  quietly "$tmp/venv/bin/pip" install "git+file://$repository"
  expect "pip install from a git URL" "$tmp/venv/bin/python" -c "$in_python"
  check_commands "the same" "$tmp/venv/bin/python" "$tmp/venv/bin/gemm-client"
}

check_client() {
  scripts/build.sh
  quietly cmake --preset client --fresh
  quietly cmake --build --preset client --parallel "$(nproc)"
  ! grep -iE '^[^/#]*(cuda_compiler|cudatoolkit|openblas)' build-client/CMakeCache.txt ||
    fail "the client-only build looks for CUDA or OpenBLAS"
  quietly cmake --install build-client --prefix "$tmp/prefix"
  quietly cpack --config build-client/CPackConfig.cmake -B "$tmp/cpack"
  ! dpkg-deb --field "$tmp"/cpack/gemm-client_*.deb Depends | grep -iE 'cuda|blas' ||
    fail "gemm-client's .deb depends on CUDA or a BLAS"

  build/bin/gemmd --listen "unix:$tmp/socket" &>"$tmp/gemmd.log" &
  local client=("$tmp/prefix/bin/gemm-client" --server "unix:$tmp/socket")
  await "$tmp/gemmd.log" "${client[@]}" health
  expect "the client-only build" "${client[@]}" multiply "[1 2; 3 4]" "[5; 6]"
}

(($# > 0)) || set -- wheel deb unit git client
for part in "$@"; do
  case $part in
    wheel) check_wheel ;;
    deb) check_deb ;;
    unit) check_unit ;;
    git) check_git ;;
    client) check_client ;;
    *) echo "check-packages.sh: $part is not wheel, deb, unit, git or client" >&2 && exit 2 ;;
  esac
done
