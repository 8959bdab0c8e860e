# On top of deploy/Dockerfile's image: docker build -f deploy/challenge.Dockerfile -t entry RUN_FOLDER
FROM spirit AS built
# The organisers' driver is unknown. This build runs on any from 450, and on cards up to the H200.
ARG SPIRIT_TORCH=cu118
RUN cd /opt/spirit && PATH=$PWD/.tools/bin:$PATH scripts/install-packages && rm -rf /root/.cache

# One layer, so that the torch that was replaced does not count towards the limit of 10 GB.
FROM scratch
COPY --from=built / /
COPY weights.safetensors /weights/
ENV PATH=/opt/spirit/.venv/bin:/usr/local/bin:/usr/bin:/bin
WORKDIR /workspace
ENTRYPOINT ["spirit"]
CMD ["challenge", "/weights/weights.safetensors"]
