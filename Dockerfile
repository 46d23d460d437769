FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /pgmemo ./cmd/pgmemo

# The SQL parser is C, so the binary needs the C library that it was built against.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /pgmemo /usr/local/bin/
USER 65534:65534
ENV PGMEMO_LISTEN=0.0.0.0:7432
EXPOSE 7432 7433
ENTRYPOINT ["pgmemo"]
CMD ["serve"]
