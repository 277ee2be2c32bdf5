# One image for the webhook, the extender, the agent and the doctor's probe.
#   docker build --tag REGISTRY/cardshare:0.1.0 .
# BASE is any image with glibc, libstdc++ and Python 3.11 or later.
# A private package index goes in a pip.conf: --secret id=pip,src=pip.conf
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
RUN python3 -m venv /opt/cardshare
COPY . .
# The hook is compiled here, by a compiler that pip fetches for the build alone.
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    PIP_CONSTRAINT=/source/constraints.txt /opt/cardshare/bin/pip install '.[agent]' \
    && /opt/cardshare/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/cardshare /opt/cardshare
ENV PATH=/opt/cardshare/bin:${PATH}
USER 65532:65532
# A base that lacks a library fails here, and not on a node.
RUN ["cardshare", "agent", "--help"]
ENTRYPOINT ["cardshare"]
CMD ["--help"]
