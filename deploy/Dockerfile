# UNTRIED: this image has never been built.
#
#   ./dev package build/package
#   docker build -t tenure -f deploy/Dockerfile build/package
FROM debian:12-slim

COPY tenure_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/tenure_*.deb \
 && rm -rf /var/lib/apt/lists/* /tmp/tenure_*.deb \
 && useradd --create-home --uid 1000 tenure

USER 1000
WORKDIR /home/tenure
ENTRYPOINT ["tenure", "start", "--block"]
CMD ["--head"]
