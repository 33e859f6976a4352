# From the repository's root, with a folder secrets made there as docs/deploy.md says:
#
#   SECRETS_GID=$(id -g) docker compose -f deploy/compose.yaml up -d
name: gemmd

services:
  gemmd:
    image: gemmd
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - --tls-cert=/run/secrets/tls.crt
      - --tls-key=/run/secrets/tls.key
      - --tokens=/run/secrets/tokens
      - --grace=30s
    stop_grace_period: 45s
    restart: unless-stopped
    ports:
      - 50051:50051
      - 127.0.0.1:9464:9464 # Metrics and health ask for no credentials.
    volumes:
      - data:/var/lib/gemmd
    secrets: [tls.crt, tls.key, tokens]
    # Compose mounts a secret with the owner and mode that it has on the host.
    group_add: ["${SECRETS_GID:?set it to the group that may read secrets/}"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

# Named matrices and the results of submitted jobs. `down` keeps it, and `down --volumes` deletes it.
volumes:
  data:

secrets:
  tls.crt:
    file: ../secrets/tls.crt
  tls.key:
    file: ../secrets/tls.key
  tokens:
    file: ../secrets/tokens
