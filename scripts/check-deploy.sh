#!/usr/bin/env bash
# Gives the files of deploy/, the metrics and the README's example to the programs that read them.
#
#   scripts/check-deploy.sh [helm] [probes] [kubernetes] [upgrade] [compose] [systemd] [metrics] [grpcurl]
#
# With no argument, it runs all of them.
#
# helm        helm lint, and values that the chart must refuse
# probes      gemmd on the image's addresses, asked over IPv4 and IPv6 in a network namespace
# kubernetes  the chart, installed on an API server that has no nodes
# upgrade     the manual's steps from a chart with no volumes, with the StatefulSet controller
# compose     docker-compose config
# systemd     systemd-analyze verify, and gemmd on the unit's configuration
# metrics     promtool, after a product
# grpcurl     the README's example
#
# Tools come from conda-forge, through micromamba, and from Debian, into build-deploy/. It builds
# gemmd, unless GEMM_BIN names a folder of programs. Its servers listen on loopback alone.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/check-support.sh
source scripts/check-support.sh

chart=deploy/helm/gemmd
tools=$PWD/build-deploy
bin=${GEMM_BIN:-build/bin}
# No cluster but the script's own is ever addressed.
export KUBECONFIG=$tmp/kubeconfig KUBECACHEDIR=$tmp/kubecache no_proxy=127.0.0.1
unset "${!HELM_@}" "${!GEMMD_@}" GEMM_TLS_{CA,CERT,KEY} GEMM_TOKEN_FILE

# Each package has a folder of its own, so that a part installs no more than it uses.
use() {
  local package
  for package in "$@"; do
    if [[ ! -d $tools/$package/bin ]]; then
      need_micromamba
      micromamba create -qy -p "$tools/$package" --override-channels -c conda-forge "$package"
    fi
    PATH=$tools/$package/bin:$PATH
  done
}

# conda-forge's prometheus lacks it. Debian's is only unpacked, as installing it starts a server.
use_promtool() {
  PATH=$PATH:$tools/prometheus/usr/bin
  ! command -v promtool >/dev/null || return 0
  (cd "$tmp" && apt-get -qq download prometheus)
  mkdir -p "$tools"
  dpkg-deb --extract "$tmp"/prometheus_*.deb "$tools/prometheus"
}

# Starts a daemon on $address, and sets $metrics.
start_gemmd() {
  need curl curl
  [[ -n ${GEMM_BIN:-} ]] || scripts/build.sh
  metrics=127.0.0.1:$(free_port)
  "$bin/gemmd" --backend cpu --listen "$address" --metrics "$metrics" "$@" &>"$tmp/gemmd.log" &
  await "$tmp/gemmd.log" curl -fsm 5 "http://$metrics/readyz"
}

multiply() {
  "$bin/gemm-client" --server "$address" multiply "[1 2; 3 4]" "[5; 6]" -o "$tmp/product.csv" 2>"$tmp/log" ||
    fail "$(<"$tmp/log")"
  [[ $(<"$tmp/product.csv") == $'17\n39' ]] || fail "the product is $(<"$tmp/product.csv")"
}

cat >"$tmp/tokens.yaml" <<EOF
{image: {repository: gemmd}, tlsSecret: tls, tokensSecret: tokens}
EOF
cat >"$tmp/insecure.yaml" <<EOF
{image: {repository: gemmd}, insecure: true, tolerations: [], flags: null, persistence: {enabled: false}}
EOF
cat >"$tmp/everything.yaml" <<EOF
image: {repository: gemmd, tag: "1", pullPolicy: Never, pullSecrets: [pull]}
replicas: 3
gpus: 2
gpuResource: nvidia.com/mig-1g.10gb
memory: 64Gi
cpu: 500m
persistence: {size: 2Ti, storageClass: fast}
tlsSecret: tls
tokensSecret: tokens
clientCaSecret: ca
graceSeconds: 300
maxUnavailable: 34%
flags: {max-jobs: 1000000, caller-memory: 2GiB}
metricsFrom: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
runtimeClassName: nvidia
priorityClassName: gemmd
podAnnotations: {prometheus.io/port: "9464"}
podLabels: {team: numerics}
nodeSelector: {gpu: h100}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {team: numerics}}}
EOF
value_sets=(tokens insecure everything)

check_helm() {
  use kubernetes-helm
  local values render=(helm template gemmd "$chart" --set image.repository=gemmd)
  for values in "${value_sets[@]}"; do
    helm lint --quiet --strict $chart -f "$tmp/$values.yaml"
  done
  ok "helm lint"
  refused 1 "set image.repository" helm template gemmd $chart --set insecure=true
  refused 1 "set tlsSecret and" "${render[@]}"
  refused 1 "set tlsSecret and" "${render[@]}" --set tlsSecret=tls
  refused 1 "set tlsSecret and" "${render[@]}" --set tokensSecret=tokens
  refused 1 "needs tlsSecret" "${render[@]}" --set insecure=true,clientCaSecret=ca
  refused 1 "needs tlsSecret" "${render[@]}" --set insecure=true,tokensSecret=tokens
  refused 1 "may not have grace" "${render[@]}" --set insecure=true,flags.grace=1h
  refused 1 "tokenSecret" "${render[@]}" --set insecure=true,tokenSecret=misspelt
  refused 1 "gpuResource" "${render[@]}" --set insecure=true,gpuResource=mig-1g.10gb
  refused 1 "may not have data-dir" "${render[@]}" --set insecure=true,flags.data-dir=/data
  refused 1 "size" "${render[@]}" --set insecure=true,persistence.size=32GiB
  ok "the chart refuses missing credentials and wrong values"
  [[ $("${render[@]}" --set insecure=true,flags.disk=1GiB | grep -o -- '--disk=[^"]*') == --disk=1GiB ]] ||
    fail "flags.disk does not replace the chart's budget"
  ok "flags.disk replaces the chart's budget"
}

# A pod may have either kind of address. The namespace has nothing but its loopback.
check_probes() {
  need curl curl
  need ip iproute2
  if [[ -z ${GEMM_CHECK_ISOLATED:-} ]]; then
    [[ -n ${GEMM_BIN:-} ]] || scripts/build.sh
    GEMM_CHECK_ISOLATED=1 unshare --map-root-user --net scripts/check-deploy.sh probes | sed 1d
    return
  fi
  ip link set lo up
  local host settings
  mapfile -t settings < <(grep -oE 'GEMMD_(LISTEN|METRICS)=[^ ]+' deploy/Dockerfile)
  env "${settings[@]}" "$bin/gemmd" --backend cpu --insecure &>"$tmp/gemmd.log" &
  await "$tmp/gemmd.log" curl -fsm 5 http://127.0.0.1:9464/readyz
  for host in 127.0.0.1 '[::1]'; do
    curl --noproxy '*' -fgsSm 5 "http://$host:9464/"{healthz,readyz} >/dev/null || fail "no probe at $host"
    address=$host:50051
    multiply
    ok "the probes and a product work at $host"
  done
}

start_api_server() {
  need jq jq
  need openssl openssl
  use etcd kubernetes-server kubernetes-client kubernetes-helm
  rm -rf "$tmp/etcd"
  local etcd peer port token
  etcd=http://127.0.0.1:$(free_port) peer=http://127.0.0.1:$(free_port)
  etcd --data-dir "$tmp/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster "default=$peer" &>"$tmp/etcd.log" &
  await "$tmp/etcd.log" etcdctl --endpoints "$etcd" endpoint health

  port=$(free_port) token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$tmp/users.csv"
  openssl genrsa -out "$tmp/accounts.key" 2048 2>/dev/null
  # No controller makes the service account that its admission plugin looks for.
  kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --secure-port "$port" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir "$tmp/api" \
    --token-auth-file "$tmp/users.csv" --authorization-mode RBAC \
    --service-account-issuer check --service-account-key-file "$tmp/accounts.key" \
    --service-account-signing-key-file "$tmp/accounts.key" --service-cluster-ip-range 10.0.0.0/24 \
    --disable-admission-plugins ServiceAccount &>"$tmp/api.log" &
  cat >"$KUBECONFIG" <<EOF
apiVersion: v1
kind: Config
clusters: [{name: check, cluster: {server: "https://127.0.0.1:$port", certificate-authority: $tmp/api/apiserver.crt}}]
users: [{name: check, user: {token: "$token"}}]
contexts: [{name: check, context: {cluster: check, user: check}}]
current-context: check
EOF
  await "$tmp/api.log" kubectl get --raw /readyz
}

# try_pod NAMESPACE FILTER: submits a pod made from the StatefulSet's template and changed by jq.
# Pod Security refuses only pods; of a StatefulSet it merely warns.
try_pod() {
  kubectl -n "$1" get statefulset gemmd -o json |
    jq '[.spec.volumeClaimTemplates[]?.metadata | {name, persistentVolumeClaim: {claimName: .name}}] as $claims |
      .spec.template | {apiVersion: "v1", kind: "Pod"} + . | .metadata.name = "gemmd-0" |
      .spec.volumes += $claims | '"$2" |
    kubectl -n "$1" create --dry-run=server --warnings-as-errors -f -
}

# holds NAMESPACE KIND TEST
holds() { kubectl -n "$1" get "$2" gemmd -o json | jq -e "$3" >/dev/null || fail "$2 in $1: $3"; }

default_volume='.spec |
  (.volumeClaimTemplates[0].spec | .resources.requests.storage == "32Gi" and .storageClassName == null) and
  (.template.spec | .securityContext.fsGroupChangePolicy == "OnRootMismatch" and (.containers[0] |
    .volumeMounts[0] == {name: "data", mountPath: "/var/lib/gemmd"} and
    (["--data-dir=/var/lib/gemmd/data", "--disk=27852MiB"] - .args) == []))'

check_kubernetes() {
  start_api_server
  kubectl create priorityclass gemmd --value 1 >/dev/null
  kubectl create -f - >/dev/null <<<'{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"}, "handler": "nvidia"}'
  local values
  for values in "${value_sets[@]}"; do
    kubectl create namespace "$values" >/dev/null
    kubectl label namespace "$values" pod-security.kubernetes.io/{enforce,warn}=restricted >/dev/null
    helm template gemmd $chart -n "$values" -f "$tmp/$values.yaml" |
      kubectl create --dry-run=server --validate=strict --warnings-as-errors -f - >/dev/null
    helm install gemmd $chart -n "$values" -f "$tmp/$values.yaml" >"$tmp/notes"
    grep -qF "GEMM_SERVER=gemmd-0.gemmd.$values.svc:50051" "$tmp/notes" || fail "$(<"$tmp/notes")"
    try_pod "$values" . >/dev/null
    holds "$values" service '.spec | .clusterIP == "None" and .publishNotReadyAddresses'
    holds "$values" poddisruptionbudget .spec.maxUnavailable
    ok "the API server takes the chart and its pod, with the values \"$values\""
  done
  holds everything statefulset '.spec.template.spec | .terminationGracePeriodSeconds > 300 and
    (.containers[0] | .resources.limits == {memory: "64Gi", "nvidia.com/mig-1g.10gb": "2"} and
      (["--devices=0,1", "--grace=300s", "--max-jobs=1000000", "--disk=1782579MiB"] - .args) == [])'
  holds tokens statefulset '.spec.template.spec.containers[0].resources.limits["nvidia.com/gpu"] == "1"'
  holds everything statefulset '.spec.volumeClaimTemplates[0].spec |
    .storageClassName == "fast" and .resources.requests.storage == "2Ti"'
  holds tokens statefulset "$default_volume"
  holds insecure statefulset '.spec | .volumeClaimTemplates == null and
    any(.template.spec.containers[0].args[]; . == "--data-dir=none")'
  holds everything networkpolicy '.spec.ingress | map(has("from")) == [false, true]'
  refused 1 "violates PodSecurity" try_pod tokens 'del(.spec.containers[0].securityContext)'
  refused 1 "unknown field" try_pod tokens '.spec.containers[0].misspelt = 1'
  ok "it refuses that pod without its security context, or with an unknown field"
}

pod_field() { kubectl get pod "$1" -o "jsonpath={$2}"; }
has_claim() { [[ $(pod_field "$1" '.spec.volumes[*].persistentVolumeClaim.claimName') == "data-$1" ]]; }
old_pods() { kubectl get pod gemmd-{0,1} -o 'jsonpath={.items[*].metadata.uid}'; }
is_stuck() { kubectl get events --field-selector reason=FailedUpdate | grep -q 'gemmd-0.*Forbidden'; }

check_upgrade() {
  # The chart of 0.1.0, which has no volumes.
  mkdir "$tmp/old"
  git archive 394acf4:$chart | tar -xC "$tmp/old" || fail "this needs the repository's history"
  start_api_server
  local log=$tmp/controllers.log pod pods steps
  kube-controller-manager --kubeconfig "$KUBECONFIG" --controllers statefulset,garbagecollector \
    --leader-elect=false --secure-port 0 &>"$log" &
  helm install gemmd "$tmp/old" -f "$tmp/tokens.yaml" --set replicas=2 >/dev/null
  await "$log" old_pods
  pods=$(old_pods)
  # As a node would.
  for pod in gemmd-{0,1}; do
    kubectl patch pod "$pod" --subresource status >/dev/null \
      -p '{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}'
  done

  helm template gemmd $chart -f "$tmp/tokens.yaml" >"$tmp/new.yaml"
  refused 1 "updates to statefulset spec" kubectl apply --dry-run=server -f "$tmp/new.yaml"
  refused 1 "delete statefulset gemmd --cascade=orphan" helm upgrade gemmd $chart --reuse-values
  ok "Kubernetes refuses to add the volume, and the chart says what to do"
  helm install plain "$tmp/old" -f "$tmp/tokens.yaml" >/dev/null
  helm upgrade plain $chart --reuse-values --set persistence.enabled=false >/dev/null
  ok "with persistence.enabled=false, the upgrade needs no other step"

  steps=$(example docs/deploy.md cascade=orphan)
  bash -euc "$steps" >/dev/null
  holds default statefulset "$default_volume"
  await "$log" is_stuck
  [[ $(old_pods) == "$pods" ]] || fail "the old pods are gone"
  ok "the manual's upgrade works, and leaves the old pods running"

  for pod in gemmd-{0,1}; do
    kubectl delete pod "$pod" >/dev/null
    await "$log" has_claim "$pod"
    kubectl get pvc -l app.kubernetes.io/instance=gemmd -o name | grep -q "/data-$pod$" || fail "$pod has no claim"
  done
  ok "each pod that is deleted comes back with a claim of its own"

  cp -r $chart "$tmp/next"
  sed -i -E 's/^(version|appVersion): .*/\1: 99.0.0/' "$tmp/next/Chart.yaml"
  helm upgrade gemmd "$tmp/next" --reset-values -f "$tmp/tokens.yaml" --set replicas=2 >/dev/null
  ok "a later version of the chart needs no such step"
  helm uninstall gemmd >/dev/null
  await "$log" eval '! kubectl get pod gemmd-0'
  kubectl get pvc data-gemmd-{0,1} -o json | jq -e 'all(.items[].metadata; .deletionTimestamp == null and
    .ownerReferences == null)' >/dev/null || fail "uninstalling deletes the claims"
  ok "the claims outlast the release"
}

check_compose() {
  need jq jq
  use docker-compose
  SECRETS_GID=1000 docker-compose -f deploy/compose.yaml config --format json |
    jq -e '.services.gemmd.deploy.resources.reservations.devices[0].capabilities == ["gpu"]' >/dev/null ||
    fail "the Compose file is wrong, or reserves no GPU"
  SECRETS_GID=1000 docker-compose -f deploy/compose.yaml config --format json |
    jq -e --arg target "$(sed -n 's/^VOLUME //p' deploy/Dockerfile)" '.volumes.data.name == "gemmd_data" and
      (.services.gemmd.volumes[0] | .source == "data" and .target == $target)' >/dev/null ||
    fail "the Compose file has no named volume where the image keeps its data"
  sed s/stop_grace_period/misspelt/ deploy/compose.yaml >"$tmp/compose.yaml"
  SECRETS_GID=1000 refused 1 misspelt docker-compose -f "$tmp/compose.yaml" config
  ok "docker-compose takes the file, with its GPU and volume, and refuses a misspelt one"
}

# systemd-analyze exits with 0 after most complaints, so any output counts as a failure.
verify_unit() {
  sed "$1" deploy/gemmd.service >"$tmp/gemmd.service"
  local said
  if ! said=$(systemd-analyze verify --recursive-errors=no "$tmp/gemmd.service" 2>&1) || [[ -n $said ]]; then
    echo "$said" >&2
    return 1
  fi
}

check_systemd() {
  need systemd-analyze systemd
  address=unix:$tmp/gemmd.sock
  start_gemmd --config deploy/gemmd.conf --data-dir "$tmp/data"
  multiply
  [[ $(stat -c %a "$tmp/gemmd.sock") == 660 ]] || fail "gemmd has not taken its socket's mode from the file"
  ok "gemmd takes the unit's configuration"
  verify_unit ""
  refused 1 Misspelt verify_unit s/^PrivateTmp/Misspelt/
  ok "systemd-analyze takes the unit, and refuses a misspelt one"
}

check_metrics() {
  use_promtool
  address=127.0.0.1:$(free_port)
  start_gemmd
  multiply
  curl -fsm 5 "http://$metrics/metrics" >"$tmp/metrics"
  grep -q '^gemmd_jobs_total.* 1$' "$tmp/metrics" || fail "the metrics have not counted the product"
  promtool check metrics <"$tmp/metrics"
  ! grep -v '^# HELP' "$tmp/metrics" | promtool check metrics &>/dev/null || fail "promtool takes anything"
  ok "promtool takes $(grep -c '^# TYPE' "$tmp/metrics") metrics, and refuses them without their help"
}

check_grpcurl() {
  use grpcurl
  # The block's line that starts gemmd is for another terminal.
  local commands
  commands=$(example README.md grpcurl | awk '$1 !~ /(^|\/)gemmd$/')
  [[ $commands == *127.0.0.1:50051* ]] || fail "the example does not call 127.0.0.1:50051"
  address=127.0.0.1:$(free_port)
  start_gemmd
  bash -euc "${commands//50051/${address##*:}}" >"$tmp/reply"
  grep -qF '"data": "CwAAAA=="' "$tmp/reply" || fail "grpcurl printed $(<"$tmp/reply")"
  ok "the README's grpcurl example gives 11"
}

(($# > 0)) || set -- helm probes kubernetes upgrade compose systemd metrics grpcurl
for part in "$@"; do
  if ! declare -F "check_$part" >/dev/null; then
    echo "check-deploy.sh: $part is not helm, probes, kubernetes, upgrade, compose, systemd, metrics or grpcurl" >&2
    exit 2
  fi
done
for part in "$@"; do
  echo "== $part"
  "check_$part"
  stop_all
done
