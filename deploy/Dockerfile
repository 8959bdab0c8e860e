# docker build -f deploy/Dockerfile --build-arg SPIRIT_TORCH=$(scripts/choose-torch) -t spirit .
# For a cluster: apptainer build spirit.sif docker-daemon://spirit:latest
# torch's wheels bring CUDA, so the host needs only its driver.
FROM debian:12
WORKDIR /opt/spirit
COPY . .
# No card shows during a build. This default suits drivers from 525, and cards up to the H200.
ARG SPIRIT_TORCH=cu126
# The compiler and Python's headers stay, for torch.compile.
RUN ./bootstrap install && rm -rf target /root/.cache /root/.cargo /root/.rustup /var/lib/apt/lists
ENV PATH=/opt/spirit/.venv/bin:$PATH
WORKDIR /workspace
ENTRYPOINT ["spirit"]
