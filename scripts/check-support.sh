# shellcheck shell=bash
# What the check-*.sh scripts share. Sourcing it makes the folder $tmp; on exit that is
# removed, and whatever the shell still runs in the background is stopped.

tmp=$(mktemp -d)
# A daemon with no --data-dir would otherwise leave a folder in the home.
export XDG_STATE_HOME=$tmp/state

# The youngest goes first, as it may need an older one in order to end.
stop_all() {
  local pid
  for pid in $(jobs -p | tac); do
    kill "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
}
trap 'stop_all; rm -rf "$tmp"' EXIT

ok() { echo "ok: $*"; }
fail() { echo "FAILED: $*" >&2 && exit 1; }

# need PROGRAM PACKAGE: installs the Debian package unless the program is there.
need() {
  ! command -v "$1" >/dev/null || return 0
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update </dev/null >&2
  "${apt[@]}" install -y --no-install-recommends "$2" </dev/null >&2
}

need_micromamba() {
  command -v micromamba >/dev/null || fail "this needs micromamba on the PATH"
}

# Below the ports that the kernel gives to outgoing connections.
free_port() {
  local port
  while port=$((10000 + RANDOM % 20000)) && grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6}; do
    :
  done
  echo "$port"
}

# await LOG COMMAND...: waits for the command to succeed, while the last background job, which
# writes to LOG, is running.
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$1" >&2
      fail "never succeeded: ${*:2}"
    fi
    sleep 0.3
  done
}

# refused STATUS TEXT COMMAND...: the command must exit with that status, and say that.
# It leaves the output in $tmp/refusal.
refused() {
  local status=0
  "${@:3}" &>"$tmp/refusal" || status=$?
  if ((status != $1)) || ! grep -qF -- "$2" "$tmp/refusal"; then
    cat "$tmp/refusal" >&2
    fail "expected status $1 and \"$2\", got status $status: ${*:3}"
  fi
}

# example FILE TEXT: prints the first sh block of a Markdown file that holds the text.
example() {
  awk -v text="$2" '/^```sh/ { inside = 1; block = ""; next }
    inside && /^```/ { inside = 0; if (index(block, text)) { found = 1; exit } }
    inside { block = block $0 "\n" }
    END { if (found) printf "%s", block; exit !found }' "$1" || fail "$1 has no example with $2"
}
