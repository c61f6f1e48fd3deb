# This image has not been built or tested: see docs/operations.md.
FROM python:3.14-slim

# LightGBM needs libgomp.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir '/source[redis]' \
    && useradd --uid 1000 --create-home clickwise \
    && install -d -o clickwise /data /cache

USER clickwise
WORKDIR /data
# Kernels are compiled for the machine at the first start, and kept here.
ENV NUMBA_CACHE_DIR=/cache
VOLUME /data /cache
EXPOSE 8000
HEALTHCHECK --start-period=3m \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["clickwise"]
CMD ["serve", "/models/current", "--host", "0.0.0.0"]
