# Build from the repository's root: docker build -f compose/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package hostq

FROM debian:bookworm-slim
# A new named volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 hostq \
    && install -d -o hostq -g hostq -m 0700 /var/lib/hostq /keys /trust
COPY --from=build /src/target/release/hostq /usr/local/bin/hostq
USER hostq
WORKDIR /home/hostq
ENTRYPOINT ["hostq"]
