FROM base
USER root
WORKDIR /app
