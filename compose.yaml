# Two instances with one pace, one ledger and one CA. See docs/container.md.
#
#   politegate client add NAME >> policies/gateway.yaml
#   POLITEGATE_CONTACT=you@example.org POLITEGATE_UID=$(id -u) docker compose up --build --wait

name: politegate

x-environment: &environment
  POLITEGATE_CONTACT: ${POLITEGATE_CONTACT:?sites need a way to reach you}
  POLITEGATE_POLICY: /etc/politegate/gateway.yaml
  POLITEGATE_REDIS: redis://redis:6379
  POLITEGATE_ALLOW_FROM: &subnet ${POLITEGATE_SUBNET:-172.30.128.0/24}

x-instance: &instance
  build: .
  # The owner of ./certs, so that the CA can be made there.
  user: ${POLITEGATE_UID:-1000}:0
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, store]
  restart: unless-stopped
  # Longer than the proxy's drain.
  stop_grace_period: 30s

services:
  gate-1:
    <<: *instance
    environment: {<<: *environment, POLITEGATE_INSTANCE: gate-1}
    ports: ["127.0.0.1:3128:3128"]
    volumes:
      - state-1:/var/lib/politegate/state
      - ./certs:/var/lib/politegate/certs
      - ./policies:/etc/politegate:ro
    depends_on:
      redis: {condition: service_healthy}

  gate-2:
    <<: *instance
    environment: {<<: *environment, POLITEGATE_INSTANCE: gate-2}
    ports: ["127.0.0.1:3130:3128"]
    volumes:
      - state-2:/var/lib/politegate/state
      - ./certs:/var/lib/politegate/certs
      - ./policies:/etc/politegate:ro
    depends_on:
      # The first makes the CA.
      gate-1: {condition: service_healthy}

  redis:
    image: redis:7.4
    # The ledger lives here: each write is on disk before it is answered, and no key is ever evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    networks: [store]
    volumes: ["redis:/data"]
    healthcheck:
      # While it loads its file Redis answers with an error, for which redis-cli still exits with 0.
      test: [CMD-SHELL, "redis-cli ping | grep -qx PONG"]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

networks:
  default:
    ipam:
      config: [{subnet: *subnet}]
  # Only the instances reach Redis.
  store:
    internal: true

volumes:
  state-1:
  state-2:
  redis:
