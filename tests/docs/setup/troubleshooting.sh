# shellcheck shell=bash
# Provokes each message that the page quotes, and then takes the page's advice.

fails() { ! "$@"; }

# Starts a daemon, and waits until it listens.
start() {
  rm -f log
  gemmd "$@" 2>log &
  daemon=$!
  until grep -qs 'listening on' log; do
    kill -0 $daemon
    sleep 0.05
  done
}

stop() {
  kill -INT $daemon
  wait $daemon
  cat log
}

certificate() {
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=gemmd -addext subjectAltName=DNS:localhost \
    -keyout "$1.key" -out "$1.crt" 2>/dev/null
}

# Unchanged programs.
gemm-client run -- python3 -c 'import numpy; numpy.eye(8) @ numpy.ones((8, 8))'
gemm-client run -- true

# Operands, files and numbers.
fails gemm-client multiply examples/a.csv examples/a.csv
gemm-client multiply examples/a.csv examples/a.csv --trans-b
printf '1,2\n3,NA\n' >na.csv
fails gemm-client multiply na.csv na.csv
python3 - <<'END'
import gemm_client, numpy

numpy.savez("data.npz", a=numpy.eye(2), b=numpy.eye(2))
w = gemm_client.Client().put(numpy.ones((3000, 3000)))
assert w.sum() == w.fetch().sum()
END
fails gemm-client multiply data.npz data.npz
gemm-client multiply data.npz:a data.npz:b
[[ $(gemm-client multiply '[300]' '[300]' --dtype f16) == inf ]]
[[ $(gemm-client multiply '[300]' '[300]' --dtype f16 --out-dtype f32) == 90000 ]]

# A local daemon with little room.
fails gemm-client info
start --data-dir first --host-memory 64MiB --disk 8MiB --device-memory 4MiB
fails gemmd
fails gemmd --listen unix:"$HOME/second" --data-dir first
fails gemmd --listen '[::]:50051' --check

fails gemm-client submit random:4096x4096 random:4096x8
gemm-client multiply random:4096x4096 random:4096x8 -o d.npy
fails gemm-client put random:2048x2048 @a
gemm-client put random:1200x1024 @a
fails gemm-client --retry-for 1ms put random:1200x1024 @b
gemm-client rm @a
gemm-client put random:1200x1024 @b
python3 - <<'END'
import gemm_client, numpy

client = gemm_client.Client()
assert numpy.linalg.solve(client.put(numpy.eye(1000)), numpy.ones(1000)).sum() == 1000
assert client.matmul(numpy.int8([100]), numpy.int8([100]), dtype="int32") == 10000
END

old_job=$(gemm-client submit '[1]' '[1]')
kill $daemon
until grep -q stopping log; do sleep 0.05; done
stop

# A daemon with TLS and tokens, at another address and so with another data folder.
certificate tls
certificate other
echo "me $(openssl rand -hex 32)" >tokens
echo "me $(openssl rand -hex 32)" >unknown
export GEMM_SERVER=localhost:50051
fails gemm-client info
start --listen 127.0.0.1:50051 --tls-cert tls.crt --tls-key tls.key --tokens tokens --result-ttl 250ms
fails gemm-client info
fails gemm-client --tls-ca other.crt info
export GEMM_TLS_CA=tls.crt
fails gemm-client --server 127.0.0.1:50051 info
fails gemm-client info
fails gemm-client --token-file unknown info
export GEMM_TOKEN_FILE=tokens
gemm-client info

cat >workers.py <<'END'
import multiprocessing, sys
import gemm_client

def call():
    gemm_client.Client().info()

if __name__ == "__main__":
    call()
    child = multiprocessing.get_context(sys.argv[1]).Process(target=call)
    child.start()
    child.join()
    sys.exit(child.exitcode)
END
fails python3 workers.py fork
python3 workers.py spawn

fails gemm-client get @b
fails gemm-client wait "$old_job"
job=$(gemm-client submit '[1]' '[1]')
while [[ $(gemm-client jobs) == *"$job"* ]]; do sleep 0.3; done
fails gemm-client wait "$job"
stop

unset GEMM_SERVER GEMM_TLS_CA GEMM_TOKEN_FILE
start --data-dir first
gemm-client get @b -o b.npy
stop
