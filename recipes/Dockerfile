# An image with the agent scaffolds, to name as `image` in bench.toml: docker build -t moot-agents recipes
FROM python:3.15-slim
COPY --from=node:26-slim /usr/local /usr/local
RUN apt-get update \
    && apt-get install -y --no-install-recommends git libatomic1 procps ripgrep \
    && rm -rf /var/lib/apt/lists/*
COPY install-agents.sh /tmp/
RUN sh /tmp/install-agents.sh /opt/agents && rm -rf /root/.cache /root/.npm
ENV PATH=/opt/agents/bin:/usr/local/bin:/usr/bin:/bin
