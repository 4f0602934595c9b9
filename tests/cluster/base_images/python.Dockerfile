# A substitute for python:3.14-slim-bookworm. The build context is a Python installation's prefix.
FROM localhost/debian:bookworm
COPY bin /usr/local/bin
COPY lib /usr/local/lib
# The official image has no compiler runtime besides libgcc and libstdc++, and no package but pip.
RUN cd /usr/local && rm -rf lib/libgomp* lib/libquadmath* lib/libatomic* lib/python3.14/site-packages/* \
    && ln -sf python3.14 bin/python && ldconfig && python -m ensurepip --default-pip
