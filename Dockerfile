FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/streamhub && /opt/streamhub/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
COPY --from=build /opt/streamhub /opt/streamhub
ENV PATH=/opt/streamhub/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STREAMHUB_DATA_DIR=/data
# A new named volume takes its owner and mode from the directory that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home streamhub \
    && install -d -o streamhub -g streamhub -m 700 /keys \
    && install -d -o streamhub -g streamhub /data
USER 10001:10001
WORKDIR /data
EXPOSE 8090 8091 8092 8093
CMD ["streamhub", "up", "--listen", "0.0.0.0"]
