# Two replicas on one Redis. This file has not been run: see docs/operations.md.
x-replica: &replica
  build: .
  environment:
    CLICKWISE_REDIS: redis://redis:6379/0
    CLICKWISE_TOKEN: ${CLICKWISE_TOKEN:?Set CLICKWISE_TOKEN to a secret for clients}
    CLICKWISE_ADMIN_TOKEN: ${CLICKWISE_ADMIN_TOKEN:-}
  volumes:
    - ./models:/models:ro
    - kernels:/cache
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 1m

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]
  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]
  redis:
    image: redis:7
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes:
      - journal:/data
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 2s
      start_period: 2m
    restart: unless-stopped

volumes:
  journal:
  kernels:
